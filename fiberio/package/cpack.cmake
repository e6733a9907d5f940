# A tarball that works wherever it is unpacked, and a Debian package for /usr.
set(CPACK_GENERATOR TGZ DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_FILE_NAME fiberio-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The fiberio project")  # The format demands one.
set(CPACK_PACKAGE_DESCRIPTION
  "Runs blocking-style code as fibers on a few threads, under a scheduling
policy of your choice. This package has the headers, the libraries, and the
files for CMake and pkg-config.")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS  # Whatever the umask.
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

# Neither abseil nor Boost keeps its ABI from one release to the next.
math(EXPR next_absl "${absl_VERSION_MAJOR} + 1")
set(depends
  "libabsl-dev (>= ${absl_VERSION_MAJOR})" "libabsl-dev (<< ${next_absl})"
  libboost-context${Boost_VERSION_MAJOR}.${Boost_VERSION_MINOR}-dev)
if(FIBERIO_WITH_TLS)
  list(APPEND depends "libssl-dev (>= 3)")
endif()
if(FIBERIO_WITH_IO_URING)  # The CMake package finds it through pkg-config.
  list(APPEND depends "liburing-dev (>= ${fiberio_liburing_VERSION})" pkgconf)
endif()
list(JOIN depends ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
if(TARGET fiberio_bench)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS libbenchmark-dev)
endif()
set(CPACK_DEBIAN_PACKAGE_NAME libfiberio-dev)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)

include(CPack)
