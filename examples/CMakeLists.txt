# A project of its own: cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(treadle_examples LANGUAGES C CXX)

if(NOT TARGET treadle::treadle)
  find_package(treadle 0.1 REQUIRED)
endif()

foreach(source c_loss.c cpp_joint.cc custom_topology.cc)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE treadle::treadle)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

if(TREADLE_SANITIZE)
  set_target_properties(c_loss PROPERTIES LINKER_LANGUAGE CXX)  # The library needs C++'s checks.
endif()

# These go beside the command, in bin/.
foreach(name attention_walkthrough convex_hull encoder_to_loss)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE treadle::treadle)
endforeach()
