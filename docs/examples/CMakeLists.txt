add_compile_options($<$<CONFIG:Debug>:-O0>)

add_library(example_common STATIC EXCLUDE_FROM_ALL common/flags.cc common/server_main.cc)
target_include_directories(example_common PUBLIC .)
target_link_libraries(example_common
  PUBLIC fiberio::fiberio absl::function_ref
  PRIVATE fiberio::debug absl::cleanup absl::flags absl::flags_parse absl::flags_usage)
if(FIBERIO_BUILD_TESTS)  # They build every example.
  target_precompile_headers(example_common PRIVATE <iostream> <fiberio/fiberio.h>)
endif()

# Builds NAME/main.cc as the program NAME. Further arguments are libraries.
function(fiberio_add_example name)
  add_executable(example_${name} ${name}/main.cc)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(example_${name} PRIVATE fiberio::fiberio ${ARGN})
  if(FIBERIO_BUILD_TESTS)
    target_precompile_headers(example_${name} REUSE_FROM example_common)
  endif()
endfunction()

fiberio_add_example(callback_echo example_common)
fiberio_add_example(deadline)
fiberio_add_example(echo example_common)
fiberio_add_example(explore fiberio::testing)
fiberio_add_example(fanout example_common)
fiberio_add_example(hello)
fiberio_add_example(kv example_common absl::strings)
fiberio_add_example(pipeline)
fiberio_add_example(priority)
fiberio_add_example(proxy example_common absl::flags absl::time)

# The program and its simulation test run the same code.
add_library(replicated_store STATIC
  replicated/log.cc replicated/primary.cc replicated/protocol.cc replicated/replica.cc)
set_target_properties(replicated_store PROPERTIES UNITY_BUILD ON)
target_include_directories(replicated_store PUBLIC .)
target_link_libraries(replicated_store PUBLIC fiberio::fiberio absl::function_ref absl::strings)
if(FIBERIO_BUILD_TESTS)
  target_precompile_headers(replicated_store REUSE_FROM example_common)
endif()
fiberio_add_example(replicated example_common replicated_store absl::flags absl::time)

if(TARGET fiberio::asio AND TARGET fiberio::tls)
  fiberio_add_example(http example_common fiberio::asio fiberio::tls absl::flags absl::time)
else()
  message(STATUS "fiberio::asio or fiberio::tls is not built, so the http example is skipped")
endif()

find_package(CURL QUIET)
if(CURL_FOUND)
  fiberio_add_example(fetch example_common fiberio::hooks CURL::libcurl absl::flags absl::time)
else()
  message(STATUS "libcurl was not found, so the fetch example is skipped")
endif()

find_path(LIBUV_INCLUDE_DIR uv.h)
find_library(LIBUV_LIBRARY uv)
if(LIBUV_INCLUDE_DIR AND LIBUV_LIBRARY)
  fiberio_add_example(libuv example_common ${LIBUV_LIBRARY})
  target_include_directories(example_libuv SYSTEM PRIVATE ${LIBUV_INCLUDE_DIR})
else()
  message(STATUS "libuv was not found, so its example is skipped")
endif()
