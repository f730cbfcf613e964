cmake_minimum_required(VERSION 3.20)
project(outerbound VERSION 0.1.0 LANGUAGES CXX)

option(OUTERBOUND_PYTHON "Build the Python extension" ${SKBUILD})
option(OUTERBOUND_TESTS "Build the C++ tests" OFF)
set(OUTERBOUND_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# The error analysis needs IEEE arithmetic, whatever flags the environment brings.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fno-fast-math -fno-math-errno
                    -fno-trapping-math -ffp-contract=off)
if(OUTERBOUND_SANITIZE)
  add_compile_options(-fsanitize=${OUTERBOUND_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${OUTERBOUND_SANITIZE})
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS cpp/src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "kernels/kernels.cpp$")
add_library(outerbound_core STATIC ${core_sources})
target_include_directories(outerbound_core PUBLIC cpp/src)
target_link_libraries(outerbound_core PUBLIC OpenMP::OpenMP_CXX)

function(add_kernels name)
  add_library(kernels_${name} OBJECT cpp/src/kernels/kernels.cpp)
  target_include_directories(kernels_${name} PRIVATE cpp/src)
  target_compile_definitions(kernels_${name} PRIVATE OUTERBOUND_KERNEL_TABLE=kernels_${name})
  target_compile_options(kernels_${name} PRIVATE -ffp-contract=fast ${ARGN})
  target_sources(outerbound_core PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 -mavx2 -mfma -mbmi -mbmi2)
  add_kernels(avx512 -mavx512f -mavx512dq -mavx512vl -mfma -mbmi -mbmi2)
endif()

if(OUTERBOUND_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
  pybind11_add_module(_core NO_EXTRAS ${binding_sources})
  # Nothing here is hot, and pybind11 is slow to optimise.
  target_compile_options(_core PRIVATE -O1)
  target_link_libraries(_core PRIVATE outerbound_core)
  install(TARGETS _core DESTINATION outerbound)
endif()

if(OUTERBOUND_TESTS AND EXISTS ${CMAKE_SOURCE_DIR}/cpp/tests/CMakeLists.txt)
  enable_testing()
  add_subdirectory(cpp/tests)
endif()
