fiberio_add_layer(fiberio_schedulers schedulers
  src/delay_sampler.cc
  src/dispatcher.cc
  src/fair_share.cc
  src/fatal.cc
  src/fd_affinity.cc
  src/fifo.cc
  src/make_policy.cc
  src/shared_queue.cc
  src/spin_lock.cc
  src/stealing_queues.cc
  src/sticky.cc
  src/work_stealing.cc
  src/worker_queue.cc)
target_link_libraries(fiberio_schedulers PUBLIC Boost::headers absl::statusor PRIVATE absl::int128 absl::strings)
if(FIBERIO_DELAYS)
  target_sources(fiberio_schedulers PRIVATE src/delay_point.cc)
  target_compile_definitions(fiberio_schedulers PUBLIC FIBERIO_DELAYS)
endif()
