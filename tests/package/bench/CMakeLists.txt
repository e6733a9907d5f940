# A project that measures its own policies with an installed fiberio::bench.
cmake_minimum_required(VERSION 3.25)
project(bench_consumer LANGUAGES CXX)

find_package(fiberio 0.2 REQUIRED COMPONENTS bench)

add_executable(manual ${MANUAL_PROGRAM})
target_include_directories(manual PRIVATE ../../../docs/examples/deadline)
target_link_libraries(manual PRIVATE fiberio::bench)

add_executable(odd_policies odd_policies.cc)
target_link_libraries(odd_policies PRIVATE fiberio::bench)
