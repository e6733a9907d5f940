# fiberio::bench: the harness, and the benchmarks of latency. The programs of bench/ build on it.
fiberio_add_library(fiberio_bench bench
  ./bench.cc
  ../harness/grid.cc
  ../harness/measure.cc
  ../harness/options.cc
  ../harness/report.cc
  ../harness/results.cc
  ../harness/schedule.cc
  ../harness/summary.cc
  ../latency/switch.cc
  ../latency/wakeup.cc
  ../peers/bare_jump.cc
  ../support/placement.cc
  ../support/posix.cc)
set_target_properties(fiberio_bench PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_MODE BATCH UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(fiberio_bench PRIVATE ..)
target_link_libraries(fiberio_bench PUBLIC fiberio::fiberio
  PRIVATE Boost::context absl::flags absl::flags_parse absl::strings benchmark::benchmark)

# In a file of its own, so that only its users need Google Benchmark.
install(TARGETS fiberio_bench EXPORT fiberio-bench)
install(EXPORT fiberio-bench NAMESPACE fiberio:: DESTINATION ${package_dir})
install(DIRECTORY include/ TYPE INCLUDE)
