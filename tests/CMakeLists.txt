find_package(GTest REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

# Tests take longer to compile than to run.
string(REPLACE "-O3" "-O1" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

file(GLOB sources CONFIGURE_DEPENDS support/*.cc oracle/*.cc)
add_library(treadle_test_support STATIC ${sources})
target_include_directories(treadle_test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(treadle_test_support PUBLIC
  TREADLE_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(treadle_test_support PUBLIC
  treadle GTest::gtest fmt::fmt nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

file(GLOB folders RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *)
if(TREADLE_SANITIZE)
  # Sanitizers cannot follow the emulation's fibers. Tests skip a backend that is not there.
  add_custom_target(treadle_cuda_emulated)
  list(REMOVE_ITEM folders cuda)
  target_compile_definitions(treadle_test_support PUBLIC TREADLE_SANITIZED)
else()
  add_subdirectory(emulation)
endif()

# Each folder that has *_test.cc files becomes one program, build/tests/FOLDER_test. A folder that
# needs more than the library says so in its own test.cmake, where ${target} is the program.
foreach(folder ${folders})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cc)
  if(sources)
    set(target ${folder}_test)
    add_executable(${target} ${sources})
    set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    target_link_libraries(${target} PRIVATE treadle_test_support GTest::gtest_main)
    add_test(NAME ${folder} COMMAND ${target})
    set_property(TEST ${folder} PROPERTY
      ENVIRONMENT LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/support/leaks.txt)
    include(${CMAKE_CURRENT_SOURCE_DIR}/${folder}/test.cmake OPTIONAL)
  endif()
endforeach()

# Only tests/fuzz/run builds it, with clang.
add_executable(fuzz_parsers EXCLUDE_FROM_ALL fuzz/json_mutator.cc fuzz/parsers.cc)
target_link_libraries(fuzz_parsers PRIVATE treadle_tools treadle_fst_files nlohmann_json::nlohmann_json)
target_compile_definitions(fuzz_parsers PRIVATE TREADLE_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
# The mutator is not under test, and is several times faster so.
set_source_files_properties(fuzz/json_mutator.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=undefined,fuzzer-no-link)
target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)

add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/run ${PROJECT_BINARY_DIR})
set_tests_properties(install PROPERTIES
  ENVIRONMENT "CMAKE_GENERATOR=${CMAKE_GENERATOR};CC=${CMAKE_C_COMPILER};CXX=${CMAKE_CXX_COMPILER};CFLAGS=${CMAKE_CXX_FLAGS};CXXFLAGS=${CMAKE_CXX_FLAGS}")
if(TREADLE_SANITIZE)
  # Its programs are built as a user's would be, without the sanitizers' runtime.
  set_tests_properties(install PROPERTIES DISABLED ON)
endif()
