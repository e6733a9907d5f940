# What lets another project find an installation, and the packages that carry one.
include(CMakePackageConfigHelpers)

write_basic_package_version_file(fiberio-config-version.cmake COMPATIBILITY SameMajorVersion)
configure_file(fiberio-config.cmake.in fiberio-config.cmake @ONLY)
install(EXPORT fiberio NAMESPACE fiberio:: FILE fiberio-targets.cmake DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/fiberio-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/fiberio-config-version.cmake
        DESTINATION ${package_dir})

include(pkg_config.cmake)
if(PROJECT_IS_TOP_LEVEL AND absl_VERSION)  # An abseil between releases has no version to depend on.
  include(cpack.cmake)
endif()
