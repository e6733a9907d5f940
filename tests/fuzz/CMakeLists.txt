if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize=[a-z,]*address")
  # Never built, but it gives clang-tidy their flags.
  add_library(fuzzers OBJECT EXCLUDE_FROM_ALL address_fuzzer.cc buffered_reader_fuzzer.cc)
  set_target_properties(fuzzers PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(fuzzers PRIVATE fiberio::fiberio)
  return()
endif()

# The code under test is compiled into the fuzzer, for coverage; the library supplies the rest.
function(add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 fuzzer "" "" "COVERS;FLAGS")
  list(TRANSFORM fuzzer_COVERS PREPEND ${PROJECT_SOURCE_DIR}/fiberio/src/)
  add_executable(${name} ${name}.cc ${fuzzer_COVERS})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/fiberio/src)
  target_compile_options(${name} PRIVATE -fsanitize=fuzzer)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(${name} PRIVATE fiberio::fiberio fiberio::timers absl::strings)
  add_test(NAME fuzz/${name}
    COMMAND ${name} -seed=1 -max_total_time=3 -verbosity=0 ${fuzzer_FLAGS})
endfunction()

add_fuzzer(address_fuzzer
  COVERS net/address.cc net/endpoint.cc
  FLAGS -max_len=600 -dict=${CMAKE_CURRENT_SOURCE_DIR}/address.dict)
add_fuzzer(buffered_reader_fuzzer
  COVERS streams/buffered_reader.cc
  FLAGS -max_len=512 -len_control=0)
