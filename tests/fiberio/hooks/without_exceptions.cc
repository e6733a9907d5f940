// This is built without exceptions, so pthread_cleanup_push takes the form that it has in C.

#include <pthread.h>

namespace fiberio::test {

void call_with_c_cleanup(void (*body)(void*), void (*cleanup)(void*), void* argument) {
  pthread_cleanup_push(cleanup, argument);
  body(argument);
  pthread_cleanup_pop(0);
}

}  // namespace fiberio::test
