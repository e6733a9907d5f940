# Compiles the cpp blocks of each page as one file, so that the manual cannot drift from the code.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
add_library(doc_snippets OBJECT)
foreach(page IN LISTS pages)
  cmake_path(GET page STEM name)
  add_custom_command(OUTPUT ${name}.cc
    COMMAND awk -f ${CMAKE_CURRENT_SOURCE_DIR}/extract.awk ${page} > ${name}.cc
    DEPENDS ${page} extract.awk)
  target_sources(doc_snippets PRIVATE ${name}.cc)
endforeach()
target_link_libraries(doc_snippets PRIVATE fiberio_test_support)
# For the page on benchmarks. The header needs no Google Benchmark.
target_include_directories(doc_snippets PRIVATE
  ${PROJECT_SOURCE_DIR}/bench/library/include ${PROJECT_SOURCE_DIR}/docs/examples/deadline)
target_precompile_headers(doc_snippets REUSE_FROM fiberio_test_support)

add_test(NAME docs/every_public_name_is_in_the_reference
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_reference.sh)
add_test(NAME docs/every_link_leads_somewhere COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_links.sh)
