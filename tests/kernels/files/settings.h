#pragma once
#ifdef THREADS
#error "included twice"
#endif
#define THREADS \
  (2 * 16)
