find_package(GTest CONFIG REQUIRED)
configure_file(.clang-tidy .clang-tidy COPYONLY)  # For the files that unity builds make.

# The checks build the library several times, so it gets more precompiled headers here than in a
# user's build. Ours help only clang, since g++ would instantiate their templates for every file.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  target_precompile_headers(fiberio PRIVATE
    <absl/cleanup/cleanup.h> <absl/strings/str_cat.h> <fiberio/fiberio.h>
    <io/fd_operation.h> <runtime/runtime_state.h> <wait/waiter.h>)
  foreach(target fiberio_asio fiberio_debug fiberio_hooks fiberio_testing fiberio_tls)
    if(TARGET ${target})
      target_precompile_headers(${target} REUSE_FROM fiberio)
    endif()
  endforeach()
else()
  foreach(target fiberio_reactor fiberio_schedulers)
    target_precompile_headers(${target} PRIVATE
      <mutex> <absl/status/statusor.h> <boost/intrusive/list.hpp>)
  endforeach()
endif()

# The tests take longer to compile than to run, so they are not optimised. The library still is.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(fiberio_test_support STATIC ${support_sources})
set_target_properties(fiberio_test_support PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(fiberio_test_support PUBLIC -O0)
target_include_directories(fiberio_test_support PUBLIC
  ${CMAKE_CURRENT_SOURCE_DIR}
  ${PROJECT_SOURCE_DIR}/fiberio/src
  ${PROJECT_SOURCE_DIR}/docs/examples)
target_link_libraries(fiberio_test_support PUBLIC
  fiberio::fiberio fiberio::reactor fiberio::timers GTest::gtest)
target_precompile_headers(fiberio_test_support PRIVATE support/precompiled.h)

function(add_test_program target)
  add_executable(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE fiberio_test_support)
  target_precompile_headers(${target} REUSE_FROM fiberio_test_support)
endfunction()

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  timers/*_test.cc schedulers/*_test.cc reactor/*_test.cc fiberio/*_test.cc)
if(NOT FIBERIO_WITH_TLS)
  list(FILTER test_sources EXCLUDE REGEX "^fiberio/tls/")
endif()

# The tests in which threads race, for `./run test delays` and `./run test races`.
add_custom_target(race_tests)
function(mark_as_racing test target)
  set_tests_properties(${test} PROPERTIES LABELS races)
  add_dependencies(race_tests ${target})
endfunction()

# Each folder is one program, such as io_tests, compiled as one file, which takes half the time.
# The tests left out replace functions of libc, or start their program again and again.
set(folders ${test_sources})
list(TRANSFORM folders REPLACE "/[^/]*$" "")
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  set(sources ${test_sources})
  list(FILTER sources INCLUDE REGEX "^${folder}/")
  list(FILTER sources EXCLUDE REGEX
    "/(allocation|misuse|out_of_memory|resolve|stand_in|surroundings|syscall_faults)_test")
  list(REMOVE_ITEM test_sources ${sources})
  cmake_path(GET folder FILENAME name)
  add_test_program(${name}_tests ${sources})
  set_target_properties(${name}_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  add_test(NAME ${folder} COMMAND ${name}_tests)
  list(LENGTH sources count)
  set_tests_properties(${folder} PROPERTIES TIMEOUT 600 COST ${count})
  if(NOT name MATCHES "testing|timers")
    mark_as_racing(${folder} ${name}_tests)
  endif()
endforeach()

# Each of those is a program of its own, under the same name.
foreach(source IN LISTS test_sources)
  cmake_path(GET source STEM target)
  cmake_path(REMOVE_EXTENSION source OUTPUT_VARIABLE entry)
  add_test_program(${target} ${source})
  add_test(NAME ${entry} COMMAND ${target})
  set_tests_properties(${entry} PROPERTIES TIMEOUT 300)
endforeach()

if(FIBERIO_WITH_TLS)
  target_link_libraries(tls_tests PRIVATE fiberio::testing fiberio::tls OpenSSL::SSL)
  target_link_libraries(io_tests PRIVATE fiberio::tls OpenSSL::SSL)
  target_compile_definitions(io_tests PRIVATE FIBERIO_TEST_TLS)
  target_link_libraries(hooks_tests PRIVATE OpenSSL::Crypto)
  target_compile_definitions(hooks_tests PRIVATE FIBERIO_TEST_TLS)
endif()

# Its libc has other signatures.
target_compile_options(syscall_faults_test PRIVATE -fno-lto)

add_library(sleepy_library MODULE fiberio/hooks/sleepy_library.cc)
add_dependencies(hooks_tests sleepy_library)
target_compile_definitions(hooks_tests PRIVATE SLEEPY_LIBRARY="$<TARGET_FILE:sleepy_library>")
add_library(without_exceptions OBJECT fiberio/hooks/without_exceptions.cc)
# This stands for a C library. With LTO, its callers would take it for non-throwing, and a cancelled
# thread would skip their destructors.
target_compile_options(without_exceptions PRIVATE -fno-exceptions -fno-lto)
target_link_libraries(hooks_tests PRIVATE fiberio::debug fiberio::hooks without_exceptions)
target_link_libraries(asio_tests PRIVATE fiberio::asio fiberio::testing)
target_link_libraries(io_tests PRIVATE fiberio::testing)
target_link_libraries(net_tests PRIVATE fiberio::testing)
target_link_libraries(schedulers_tests PRIVATE fiberio::testing)
target_link_libraries(testing_tests PRIVATE fiberio::testing)
target_link_libraries(debug_tests PRIVATE fiberio::debug fiberio::testing)
target_compile_definitions(debug_tests PRIVATE
  GDB_SCRIPT="${PROJECT_SOURCE_DIR}/fiberio/src/debug/fiberio-gdb.py")

add_test(NAME layers/includes_lead_only_downward COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layers/check.sh)

add_subdirectory(clients EXCLUDE_FROM_ALL)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  add_subdirectory(sanitizers)
else()
  add_subdirectory(docs)  # They are only compiled.
  add_subdirectory(sanitizers EXCLUDE_FROM_ALL)  # This gives clang-tidy their flags.
endif()
add_subdirectory(examples)
add_subdirectory(fuzz)
add_subdirectory(models)
add_subdirectory(soak)
