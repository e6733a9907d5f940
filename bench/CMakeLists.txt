find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context fiber)
find_path(LIBUV_INCLUDE_DIR uv.h REQUIRED)
find_library(LIBUV_LIBRARY uv REQUIRED)

# Each target here is about one folder, and is compiled as one file. File-local names must differ.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

include(../tests/examples/processes.cmake)

add_library(bench_program STATIC
  program/fresh_process.cc
  program/program.cc
  support/instruction_counter.cc
  workloads/echo_client.cc)
target_include_directories(bench_program PUBLIC .)
target_link_libraries(bench_program PUBLIC fiberio::bench test_processes absl::flags absl::strings)

add_library(bench_workloads STATIC
  workloads/dispatch.cc
  workloads/fairness.cc
  workloads/generator.cc
  workloads/ingredients.cc
  workloads/instructions.cc
  workloads/parked.cc
  workloads/servers.cc
  workloads/size.cc
  workloads/skynet.cc
  workloads/spawn.cc
  workloads/sync.cc
  workloads/timers.cc
  workloads/yield.cc)
target_include_directories(bench_workloads SYSTEM PUBLIC ${LIBUV_INCLUDE_DIR})
target_link_libraries(bench_workloads PUBLIC
  bench_program Boost::context Boost::fiber ${LIBUV_LIBRARY} ${CMAKE_DL_LIBS})
if(FIBERIO_WITH_IO_URING)
  target_compile_definitions(bench_workloads PUBLIC HAVE_LIBURING)
  target_link_libraries(bench_workloads PUBLIC PkgConfig::fiberio_liburing)
endif()

# Starts servers as processes of their own, and loads them.
add_library(bench_load STATIC
  load/echo_goals.cc
  load/open_loop.cc
  load/own_servers.cc
  load/peer_programs.cc
  load/server_load.cc)
target_link_libraries(bench_load PUBLIC bench_workloads)

add_library(bench_io STATIC
  io/copy.cc
  io/file.cc
  io/idle.cc
  io/one_request.cc
  io/send_file.cc
  io/stream_client.cc)
target_link_libraries(bench_io PUBLIC bench_program)
if(FIBERIO_WITH_TLS)
  target_sources(bench_io PRIVATE io/tls.cc io/tls_echo_client.cc)
  target_compile_definitions(bench_io PUBLIC HAVE_TLS)
  target_link_libraries(bench_io PRIVATE fiberio::tls OpenSSL::SSL)
endif()

# What the comparison does not use. The call counter stands in for libc, and so is compiled alone.
add_executable(fiberio_benchmarks
  main.cc
  support/call_counter.cc
  workloads/callback_calls.cc
  workloads/context.cc
  workloads/coroutines.cc
  workloads/deadlines.cc
  workloads/debug.cc
  workloads/echo.cc
  workloads/explore.cc
  workloads/fair_share.cc
  workloads/fan_out.cc
  workloads/hosts.cc
  workloads/process_calls.cc
  workloads/select_sources.cc
  workloads/socket_calls.cc
  workloads/udp_echo.cc)
set_property(SOURCE support/call_counter.cc PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(fiberio_benchmarks PRIVATE ../docs/examples)  # For its deadline policy.
target_link_libraries(fiberio_benchmarks PRIVATE
  bench_io bench_load fiberio::debug fiberio::testing)

add_executable(fiberio_compare EXCLUDE_FROM_ALL
  compare/chart.cc
  compare/main.cc
  compare/plan.cc
  compare/tables.cc)
target_link_libraries(fiberio_compare PRIVATE bench_load)
target_include_directories(fiberio_compare PRIVATE ../fiberio/src)  # For debug/svg.h.

add_executable(asio_peer EXCLUDE_FROM_ALL peers/asio/main.cc)
target_link_libraries(asio_peer PRIVATE bench_program Boost::headers)

# tests/package builds this against an installation. Naming it here gives clang-tidy its flags.
add_executable(odd_policies EXCLUDE_FROM_ALL ../tests/package/bench/odd_policies.cc)
target_link_libraries(odd_policies PRIVATE fiberio::bench)

# A program of its own, since the hooks and the call counter define the same libc functions.
if(TARGET real_clients)
  add_executable(fiberio_bench_clients EXCLUDE_FROM_ALL clients/main.cc)
  target_link_libraries(fiberio_bench_clients PRIVATE
    bench_program real_clients fiberio::hooks ${CMAKE_DL_LIBS})
endif()

set(CMAKE_UNITY_BUILD OFF)
if(NOT TARGET example_echo)
  add_subdirectory(${PROJECT_SOURCE_DIR}/docs/examples ${PROJECT_BINARY_DIR}/docs/examples)
endif()
add_dependencies(fiberio_benchmarks example_echo example_kv example_proxy)

# A program of its own, since Beast is slow to compile.
if(TARGET example_http)
  add_executable(beast_peer EXCLUDE_FROM_ALL peers/beast/main.cc)
  target_include_directories(beast_peer PRIVATE ../docs/examples)
  target_link_libraries(beast_peer PRIVATE fiberio::asio absl::strings)
  add_executable(fiberio_bench_http EXCLUDE_FROM_ALL http/main.cc)
  target_link_libraries(fiberio_bench_http PRIVATE bench_program)
  target_compile_definitions(fiberio_bench_http PRIVATE BEAST_PEER="$<TARGET_FILE:beast_peer>")
  add_dependencies(fiberio_bench_http beast_peer example_http)
endif()

if(NOT FIBERIO_BUILD_TESTS)  # Otherwise they have added it.
  add_subdirectory(minimal_echo)
endif()
if(TARGET minimal_echo)
  add_dependencies(fiberio_benchmarks minimal_echo)
  target_compile_definitions(bench_workloads PRIVATE
    MINIMAL_ECHO="$<TARGET_FILE:minimal_echo>.stripped")
endif()
