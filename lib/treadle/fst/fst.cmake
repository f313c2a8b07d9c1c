find_path(OPENFST_INCLUDE_DIR fst/fst.h REQUIRED)
find_library(OPENFST_LIBRARY fst REQUIRED)

# Builds `target` against OpenFst, whose version 1.7 compiles only as C++17.
function(treadle_use_openfst target)
  set_target_properties(${target} PROPERTIES CXX_STANDARD 17)
  target_include_directories(${target} SYSTEM PRIVATE ${OPENFST_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE treadle::fst ${OPENFST_LIBRARY} ${CMAKE_DL_LIBS})
endfunction()

# treadle::fst is only the header openfst.h, so that it compiles against the consumer's OpenFst.
add_library(treadle_fst_interface INTERFACE)
add_library(treadle::fst ALIAS treadle_fst_interface)
set_target_properties(treadle_fst_interface PROPERTIES EXPORT_NAME fst)
target_compile_features(treadle_fst_interface INTERFACE cxx_std_17)
target_include_directories(treadle_fst_interface INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/lib>)

treadle_add_isolated_plugin(treadle_fst ${CMAKE_CURRENT_LIST_DIR}/plugin.cc)
treadle_use_openfst(treadle_fst)
target_sources(treadle PRIVATE ${CMAKE_CURRENT_LIST_DIR}/compose.cc)

# Graph files, for the command.
add_library(treadle_fst_binary OBJECT
  ${CMAKE_CURRENT_LIST_DIR}/binary_reader.cc ${CMAKE_CURRENT_LIST_DIR}/binary_writer.cc)
treadle_use_openfst(treadle_fst_binary)
add_library(treadle_fst_files STATIC
  ${CMAKE_CURRENT_LIST_DIR}/text_reader.cc ${CMAKE_CURRENT_LIST_DIR}/text_writer.cc)
target_link_libraries(treadle_fst_files PRIVATE treadle_fst_binary treadle fmt::fmt)
