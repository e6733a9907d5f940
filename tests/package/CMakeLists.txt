# Another project, as check.sh builds it. It fetches fiberio if given a URL, or else finds it.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(FIBERIO_URL)
  include(FetchContent)
  FetchContent_Declare(fiberio GIT_REPOSITORY ${FIBERIO_URL} GIT_TAG ${FIBERIO_COMMIT})
  FetchContent_MakeAvailable(fiberio)
  set_property(DIRECTORY ${fiberio_SOURCE_DIR} PROPERTY EXCLUDE_FROM_ALL ON)  # Only what is linked.
else()
  find_package(fiberio 0.1 REQUIRED)  # As the first release told programs to.
endif()

enable_testing()

# One program that depends on the hooks, linked in each way that could lose them.
add_library(blocking_library SHARED blocking_library.cc)
target_compile_options(blocking_library PRIVATE -O1 -fstack-clash-protection -D_FORTIFY_SOURCE=2)
add_library(uses_hooks OBJECT uses_hooks.cc)
target_compile_options(uses_hooks PRIVATE -fvisibility=hidden)
target_link_libraries(uses_hooks PRIVATE fiberio::fiberio)
function(link_hooks name)
  add_executable(${name} $<TARGET_OBJECTS:uses_hooks>)
  target_link_libraries(${name} PRIVATE fiberio::hooks blocking_library)
  target_link_options(${name} PRIVATE ${ARGN})
  add_test(NAME ${name} COMMAND ${name})
endfunction()
link_hooks(hooks_take_effect LINKER:--as-needed,--gc-sections)

if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  add_subdirectory(../sanitizers sanitizers)
else()
  link_hooks(hooks_take_effect_with_a_static_libstdcxx -static-libstdc++)
  link_hooks(hidden_hooks_are_reported LINKER:--exclude-libs,ALL)
  set_tests_properties(hidden_hooks_are_reported PROPERTIES
    PASS_REGULAR_EXPRESSION "fiberio::hooks is linked but not in effect.*--exclude-libs")

  add_executable(readme ${README_PROGRAM})
  target_link_libraries(readme PRIVATE fiberio::fiberio)
  add_test(NAME readme COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_echo.sh $<TARGET_FILE:readme>)

  if(NOT FIBERIO_URL)
    # A policy of one's own needs only installed headers.
    add_executable(priority ../../docs/examples/priority/main.cc)
    target_link_libraries(priority PRIVATE fiberio::fiberio)
    add_test(NAME priority COMMAND priority)

    # What can go wrong is its separate export, and finding OpenSSL for it.
    add_executable(uses_tls uses_tls.cc)
    target_link_libraries(uses_tls PRIVATE fiberio::tls)
    add_test(NAME uses_tls COMMAND uses_tls)
  endif()
endif()
