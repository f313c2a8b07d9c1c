# Graphviz is run as a program, not linked. Boost and nlohmann-json give headers only.
find_package(Boost REQUIRED CONFIG)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

treadle_add_folder(draw)
target_link_libraries(treadle PRIVATE Boost::headers nlohmann_json::nlohmann_json ZLIB::ZLIB)

# The heat map's page, as a string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  ${CMAKE_CURRENT_LIST_DIR}/page.html ${CMAKE_CURRENT_LIST_DIR}/page.js)
file(READ ${CMAKE_CURRENT_LIST_DIR}/page.html page)
file(READ ${CMAKE_CURRENT_LIST_DIR}/page.js script)
string(CONFIGURE "${page}" page @ONLY)
file(CONFIGURE OUTPUT draw/page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/page.cc PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/draw)
