# Starts programs and talks to them. The benchmarks use it too, with or without the tests.
include_guard(GLOBAL)

add_library(test_processes STATIC
  ${CMAKE_CURRENT_LIST_DIR}/child_process.cc
  ${CMAKE_CURRENT_LIST_DIR}/client.cc)
set_target_properties(test_processes PROPERTIES UNITY_BUILD ON)
target_compile_features(test_processes PUBLIC cxx_std_20)
target_compile_options(test_processes PRIVATE -O0)
target_include_directories(test_processes PUBLIC ${CMAKE_CURRENT_LIST_DIR}/..)
target_compile_definitions(test_processes PUBLIC EXAMPLES_FOLDER="$<TARGET_FILE_DIR:example_echo>")
