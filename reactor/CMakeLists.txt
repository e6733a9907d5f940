if(FIBERIO_WITH_IO_URING)
  set(ring src/uring_ring.cc)
else()
  set(ring src/no_ring.cc)
endif()
fiberio_add_layer(fiberio_reactor reactor
  src/fd_arena.cc src/fd_context.cc src/fd_wait.cc src/fork.cc src/io_result.cc src/libc.cc
  src/reactor.cc src/reactor_group.cc src/timer_fd.cc ${ring})
target_link_libraries(fiberio_reactor PUBLIC fiberio::schedulers absl::inlined_vector)
if(FIBERIO_WITH_IO_URING)
  target_link_libraries(fiberio_reactor PRIVATE PkgConfig::fiberio_liburing)
endif()
