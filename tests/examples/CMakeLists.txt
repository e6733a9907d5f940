if(NOT TARGET example_libuv)
  message(FATAL_ERROR "The tests need libuv; Debian has it as libuv1-dev")
endif()
if(NOT TARGET example_http)
  message(FATAL_ERROR "The tests need fiberio::asio, and OpenSSL 3, which Debian has as libssl-dev")
endif()

include(processes.cmake)

add_executable(examples_test echo_test.cc replicated_test.cc servers_test.cc
  short_programs_test.cc)
set_target_properties(examples_test PROPERTIES UNITY_BUILD ON)
target_compile_options(examples_test PRIVATE -O0)  # It only waits.
target_link_libraries(examples_test PRIVATE
  fiberio::fiberio test_processes GTest::gmock GTest::gtest_main)
target_compile_definitions(examples_test PRIVATE
  WEBSOCKET_CLIENT="${CMAKE_CURRENT_SOURCE_DIR}/websocket_client.py")
foreach(name callback_echo deadline echo explore fanout hello http kv libuv pipeline priority
    proxy replicated)
  add_dependencies(examples_test example_${name})
endforeach()

add_test(NAME examples COMMAND examples_test)

add_test_program(simulated_examples_test simulated_kv_test.cc simulated_store_test.cc)
set_target_properties(simulated_examples_test PROPERTIES UNITY_BUILD ON)
target_link_libraries(simulated_examples_test PRIVATE
  fiberio::testing replicated_store GTest::gmock)
add_test(NAME simulated_examples COMMAND simulated_examples_test)

# check.sh builds this against an installation. Naming it here gives clang-tidy its flags.
add_executable(uses_tls EXCLUDE_FROM_ALL ../package/uses_tls.cc)
target_link_libraries(uses_tls PRIVATE fiberio::tls)

add_subdirectory(${PROJECT_SOURCE_DIR}/bench/minimal_echo minimal_echo)
# A unity build puts a whole folder into one object, which the linker takes whole.
get_target_property(united fiberio UNITY_BUILD)
if(TARGET minimal_echo AND NOT united)
  add_test(NAME unused_features_are_not_linked
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_linked.sh
            $<TARGET_FILE:minimal_echo> $<TARGET_FILE:fiberio>)
endif()
