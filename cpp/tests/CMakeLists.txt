# Every test_*.cpp goes into core_tests, except the C API's, which sees only the shared library.
add_compile_options(-O1)
find_package(Threads REQUIRED)
add_library(harness OBJECT harness.cpp)

file(GLOB test_sources CONFIGURE_DEPENDS test_*.cpp)
list(FILTER test_sources EXCLUDE REGEX "test_api.cpp$")
add_executable(core_tests networks.cpp ${test_sources})
target_link_libraries(core_tests PRIVATE harness outerbound_core)
foreach(source ${test_sources})
  cmake_path(GET source STEM name)
  add_test(NAME ${name} COMMAND core_tests ${name}.cpp)
endforeach()

add_executable(api_tests test_api.cpp)
target_link_libraries(api_tests PRIVATE harness outerbound Threads::Threads)
add_test(NAME test_api COMMAND api_tests)
