treadle_add_folder(io)

find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
# libzip's own package file demands its command-line tools, and older libdeflate has none.
foreach(name zip deflate)
  find_path(TREADLE_${name}_INCLUDE_DIR NAMES lib${name}.h ${name}.h REQUIRED)
  find_library(TREADLE_${name}_LIBRARY ${name} REQUIRED)
  target_include_directories(treadle SYSTEM PRIVATE ${TREADLE_${name}_INCLUDE_DIR})
  target_link_libraries(treadle PRIVATE ${TREADLE_${name}_LIBRARY})
endforeach()
target_link_libraries(treadle PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)

find_package(PkgConfig REQUIRED)
pkg_check_modules(TREADLE_SPEECH REQUIRED IMPORTED_TARGET libutf8proc sndfile soxr)
target_link_libraries(treadle PRIVATE PkgConfig::TREADLE_SPEECH)

pkg_check_modules(TREADLE_PIECES REQUIRED IMPORTED_TARGET sentencepiece)
treadle_add_isolated_plugin(treadle_pieces ${CMAKE_CURRENT_LIST_DIR}/pieces/plugin.cc)
target_link_libraries(treadle_pieces PRIVATE PkgConfig::TREADLE_PIECES)
