cmake_minimum_required(VERSION 3.25)
project(fiberio VERSION 0.2.0 DESCRIPTION "A C++20 fiber runtime for Linux" LANGUAGES CXX)

option(FIBERIO_BUILD_TESTS "Build the tests (needs GoogleTest)" OFF)
option(FIBERIO_BUILD_BENCHMARKS "Build the benchmarks (needs Google Benchmark, Boost.Fiber)" OFF)
option(FIBERIO_BUILD_EXAMPLES "Build the programs under docs/examples" OFF)
option(FIBERIO_DELAYS "For tests only: stall threads at random where races are narrow" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)

find_package(Threads REQUIRED)
find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context)
find_package(absl CONFIG REQUIRED)
find_package(OpenSSL 3 QUIET)
option(FIBERIO_WITH_TLS "Build fiberio::tls (needs OpenSSL 3)" ${OPENSSL_FOUND})
if(FIBERIO_WITH_TLS)
  find_package(OpenSSL 3 REQUIRED)
endif()
# Some package managers install each of Boost's libraries separately.
find_path(FIBERIO_BEAST_INCLUDE_DIR boost/beast/version.hpp HINTS ${Boost_INCLUDE_DIRS})
include(CMakeDependentOption)
cmake_dependent_option(FIBERIO_WITH_ASIO "Build fiberio::asio (needs Boost.Asio and Boost.Beast)" ON
  FIBERIO_BEAST_INCLUDE_DIR OFF)
if(NOT TARGET benchmark::benchmark)  # An enclosing project may build its own.
  find_package(benchmark CONFIG QUIET)
endif()
option(FIBERIO_WITH_BENCH "Build fiberio::bench (needs Google Benchmark)" ${benchmark_FOUND})
if((FIBERIO_WITH_BENCH OR FIBERIO_BUILD_BENCHMARKS) AND NOT TARGET benchmark::benchmark)
  find_package(benchmark CONFIG REQUIRED)
endif()
find_package(PkgConfig QUIET)
pkg_check_modules(fiberio_liburing QUIET IMPORTED_TARGET GLOBAL liburing>=2.3)
option(FIBERIO_WITH_IO_URING "Build Backend::io_uring (needs liburing)" ${fiberio_liburing_FOUND})
if(FIBERIO_WITH_IO_URING AND NOT fiberio_liburing_FOUND)
  message(FATAL_ERROR "FIBERIO_WITH_IO_URING needs pkg-config and liburing 2.3 or later")
endif()

set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
  $<$<CXX_COMPILER_ID:Clang>:-Wthread-safety-analysis>)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fiberio)

# In the calling folder, include/ is public and src/ is private.
function(fiberio_add_library target export_name)
  add_library(${target} ${ARGN})
  add_library(fiberio::${export_name} ALIAS ${target})
  set_property(GLOBAL APPEND PROPERTY FIBERIO_LIBRARIES ${target})
  # With CMAKE_UNITY_BUILD, which the checking presets set, each folder is compiled as one file.
  foreach(source IN LISTS ARGN)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${export_name}
    INSTALL_RPATH $ORIGIN
    POSITION_INDEPENDENT_CODE ON
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
    UNITY_BUILD_MODE GROUP
    VERSION ${PROJECT_VERSION})
  target_compile_features(${target} PUBLIC cxx_std_20)
  # Without the probes, one large frame steps over a stack's guard.
  # Frame pointers let a profiler's walk get from the program's frames to the fiber's entry.
  target_compile_options(${target}
    PUBLIC $<$<COMPILE_LANGUAGE:C,CXX>:-fstack-clash-protection>
    PRIVATE -fno-semantic-interposition -fno-omit-frame-pointer)
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
    PRIVATE src)
endfunction()

function(fiberio_add_layer target)
  fiberio_add_library(${ARGV})
  install(TARGETS ${target} EXPORT fiberio)
  install(DIRECTORY include/ TYPE INCLUDE)
endfunction()

add_subdirectory(timers)
add_subdirectory(schedulers)
add_subdirectory(reactor)
add_subdirectory(fiberio)
if(FIBERIO_WITH_BENCH OR FIBERIO_BUILD_BENCHMARKS)
  add_subdirectory(bench/library)
endif()
add_subdirectory(fiberio/package)

set(CMAKE_UNITY_BUILD OFF)  # Only the library is written for it.
if(FIBERIO_BUILD_EXAMPLES OR FIBERIO_BUILD_TESTS)
  add_subdirectory(docs/examples)
endif()
if(FIBERIO_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(FIBERIO_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
