cmake_minimum_required(VERSION 3.22)

file(STRINGS scripts/packages.txt packages)
list(JOIN packages " " packages)
message(STATUS "If anything is not found below, on Debian or Ubuntu run: apt-get install ${packages}")

project(treadle VERSION 0.1.0 DESCRIPTION "WFST toolkit for transducer losses" LANGUAGES C CXX)

option(TREADLE_BUILD_TESTS "Build the tests" ON)
option(TREADLE_BUILD_EXAMPLES "Build the examples" ON)
option(TREADLE_CUDA "Build the CUDA plug-in if nvcc is found" ON)
option(TREADLE_PYTHON "Build the Python package, in python/ under the build folder" OFF)
option(TREADLE_WERROR "Treat warnings as errors" OFF)
set(TREADLE_SANITIZE "" CACHE STRING "Sanitizers as for -fsanitize=, such as address,undefined")

include(cmake/Settings.cmake)

add_subdirectory(lib)
add_subdirectory(tools)

if(TREADLE_CUDA AND NOT TREADLE_SANITIZE)
  add_subdirectory(cuda)
endif()
if(TARGET treadle_cuda)
  add_dependencies(treadle_cli treadle_cuda)
endif()

if(TREADLE_PYTHON)
  add_subdirectory(python)
endif()

include(cmake/Install.cmake)

if(TREADLE_BUILD_EXAMPLES)
  add_subdirectory(examples)
  add_executable(encoder_benchmark benchmarks/encoder.cc)
  target_link_libraries(encoder_benchmark PRIVATE treadle)
endif()

if(TREADLE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
