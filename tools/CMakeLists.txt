find_package(Boost CONFIG REQUIRED COMPONENTS program_options)
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

# What the subcommands share. It is a library so that tests can call it.
file(GLOB sources CONFIGURE_DEPENDS common/*.cc)
add_library(treadle_tools STATIC ${sources})
target_include_directories(treadle_tools PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(treadle_tools
  PUBLIC treadle fmt::fmt
  PRIVATE treadle_fst_files Boost::program_options Threads::Threads)

if(TREADLE_SANITIZE)
  set_source_files_properties(common/floor.cc PROPERTIES COMPILE_DEFINITIONS TREADLE_SANITIZED)
endif()

# main.cc and one file per subcommand, which registers itself.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(treadle_cli ${sources})
set_target_properties(treadle_cli PROPERTIES OUTPUT_NAME treadle)
target_link_libraries(treadle_cli PRIVATE treadle_tools)
