find_package(fmt REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(treadle SHARED)
add_library(treadle::treadle ALIAS treadle)
target_compile_features(treadle PUBLIC cxx_std_20)
target_compile_definitions(treadle PRIVATE TREADLE_VERSION="${PROJECT_VERSION}")
target_include_directories(treadle PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_link_libraries(treadle PRIVATE fmt::fmt OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

# These headers are a fifth of a first build's time. A compiler cache works better without this.
if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
  target_precompile_headers(treadle PRIVATE <algorithm> <array> <cmath> <filesystem> <functional>
    <map> <memory> <numeric> <optional> <span> <string> <unordered_map> <variant> <vector>
    <fmt/format.h>)
endif()

# Adds every source file of a folder under lib/treadle to the library.
function(treadle_add_folder folder)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/treadle/${folder}/*.cc)
  target_sources(treadle PRIVATE ${sources})
endfunction()

# A plug-in for LoadIsolated(), which exports one function. A sanitizer's runtime cannot be loaded a
# second time, into the plug-in's own link namespace.
function(treadle_add_isolated_plugin name source)
  add_library(${name} MODULE ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/lib)
  target_compile_options(${name} PRIVATE -fno-sanitize=all)
  target_link_options(${name} PRIVATE -fno-sanitize=all
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/plugin.map)
  add_dependencies(treadle ${name})
endfunction()

foreach(folder base schema kernels backend loss nn model api)
  treadle_add_folder(${folder})
endforeach()

# Folders with dependencies of their own.
include(treadle/cpu/cpu.cmake)
include(treadle/io/io.cmake)
include(treadle/fst/fst.cmake)
include(treadle/draw/draw.cmake)
