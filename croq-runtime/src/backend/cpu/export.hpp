// Marks a function that the runtime looks up in the library.
#ifdef _WIN32
#define CROQ_EXPORT extern "C" __declspec(dllexport)
#else
#define CROQ_EXPORT extern "C" __attribute__((visibility("default")))
#endif

