// The size of a number, or of what a parameter holds. It is negative for `float` and `double`, and 0 stands for any.
template <class T> struct croq_size { static constexpr int value = sizeof(T); };
template <> struct croq_size<float> { static constexpr int value = -4; };
template <> struct croq_size<double> { static constexpr int value = -8; };
template <class T> struct croq_size<const T> : croq_size<T> {};
template <class T> struct croq_size<volatile T> : croq_size<T> {};
template <class T> struct croq_size<const volatile T> : croq_size<T> {};
template <class T> struct croq_size<T*> : croq_size<T> {};
template <class T> struct croq_size<T&> : croq_size<T> {};
template <template <class> class Tensor, class T> struct croq_size<Tensor<T>> : croq_size<T> {};
template <class T, int SIZE> struct croq_fits { static constexpr bool value = croq_size<T>::value == SIZE; };
template <class T> struct croq_fits<T, 0> { static constexpr bool value = true; };
template <class Function, int... SIZE> struct croq_takes;
template <class... P, int... SIZE> struct croq_takes<void(P...), SIZE...> { static constexpr bool value = (croq_fits<P, SIZE>::value && ...); };
template <class... P, int... SIZE> struct croq_takes<void(P...) noexcept, SIZE...> : croq_takes<void(P...), SIZE...> {};
