cmake_minimum_required(VERSION 3.20)
project(planes LANGUAGES CXX)

find_package(outerbound 0.1 REQUIRED)
add_executable(planes planes.cpp)
target_compile_features(planes PRIVATE cxx_std_17)
target_link_libraries(planes PRIVATE outerbound::outerbound)
