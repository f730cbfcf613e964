cmake_minimum_required(VERSION 3.20)
project(split LANGUAGES C)

find_package(outerbound 0.1 REQUIRED)
add_executable(split split.c)
target_link_libraries(split PRIVATE outerbound::outerbound)
