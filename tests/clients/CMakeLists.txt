# Nothing here is built unless it is named, and CTest does not know of it: it needs packages and
# servers that `./run test clients` and `./run test grpc` provide.

# gRPC's own CMake package would also ask for protoc and its plugins.
find_path(GRPC_INCLUDE_DIR grpcpp/grpcpp.h)
if(GRPC_INCLUDE_DIR)
  add_executable(grpc_test grpc_test.cc)
  set_target_properties(grpc_test PROPERTIES UNITY_BUILD OFF)
  target_compile_options(grpc_test PRIVATE -O0)
  target_include_directories(grpc_test PRIVATE ..)
  target_include_directories(grpc_test SYSTEM PRIVATE ${GRPC_INCLUDE_DIR})
  target_link_libraries(grpc_test PRIVATE
    fiberio::debug fiberio::hooks grpc++ grpc gpr absl::cord absl::synchronization
    GTest::gtest_main)
endif()

find_package(CURL QUIET)
find_path(HIREDIS_INCLUDE_DIR hiredis/hiredis.h)
find_library(HIREDIS_LIBRARY hiredis)
find_path(LIBPQ_INCLUDE_DIR libpq-fe.h PATH_SUFFIXES postgresql)
find_library(LIBPQ_LIBRARY pq)
find_path(MARIADB_INCLUDE_DIR mysql.h PATH_SUFFIXES mariadb)
find_library(MARIADB_LIBRARY mariadb)
if(NOT (CURL_FOUND AND HIREDIS_INCLUDE_DIR AND LIBPQ_INCLUDE_DIR AND MARIADB_INCLUDE_DIR))
  message(STATUS "tests/clients is skipped: it needs libcurl, hiredis, libpq and libmariadb")
  return()
endif()

add_library(real_clients STATIC curl.cc mariadb.cc openssl.cc postgres.cc redis.cc)
set_target_properties(real_clients PROPERTIES UNITY_BUILD ON)
target_compile_options(real_clients PRIVATE -O0)
target_include_directories(real_clients SYSTEM PRIVATE
  ${HIREDIS_INCLUDE_DIR} ${LIBPQ_INCLUDE_DIR} ${MARIADB_INCLUDE_DIR})
target_link_libraries(real_clients
  PUBLIC fiberio::fiberio test_processes
  PRIVATE fiberio::tls CURL::libcurl OpenSSL::SSL
    ${HIREDIS_LIBRARY} ${LIBPQ_LIBRARY} ${MARIADB_LIBRARY})

find_package(SQLite3 QUIET)
if(NOT SQLite3_FOUND)
  message(STATUS "clients_test is skipped: it needs SQLite")
  return()
endif()

add_executable(clients_test asio_test.cc clients_test.cc sqlite_test.cc)
set_target_properties(clients_test PROPERTIES UNITY_BUILD ON)
target_compile_options(clients_test PRIVATE -O0)
target_link_libraries(clients_test PRIVATE
  real_clients fiberio::asio fiberio::debug fiberio::hooks SQLite::SQLite3 GTest::gtest_main)
add_dependencies(clients_test example_fetch)
