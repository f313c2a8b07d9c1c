# The installed package. Every path in it is relative, so it may be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The public headers are these and the ones that they include.
set(pending
  draw/scored.h
  api/c_api.h api/open.h
  draw/attention.h draw/batch.h draw/graph.h draw/plot.h
  fst/compose.h fst/openfst.h
  io/alignment_writer.h io/input_file.h io/tensor_file.h io/words.h
  base/parallel.h base/text.h
  loss/graphs.h loss/log_probabilities.h loss/loss.h loss/pruned.h
  model/conformer.h model/train.h nn/adamw.h
  schema/graph_order.h schema/schemas.h schema/template_text.h)
set(installed)
while(pending)
  list(POP_FRONT pending header)
  if(NOT header IN_LIST installed)
    list(APPEND installed ${header})
    cmake_path(GET header PARENT_PATH folder)
    install(FILES lib/treadle/${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/treadle/${folder})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS lib/treadle/${header})
    file(STRINGS lib/treadle/${header} includes REGEX "^#include \"treadle/")
    list(TRANSFORM includes REPLACE "^#include \"treadle/([^\"]*)\".*" "\\1")
    list(APPEND pending ${includes})
  endif()
endwhile()

set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_options(treadle PRIVATE LINKER:--version-script=${exports})
set_property(TARGET treadle APPEND PROPERTY LINK_DEPENDS ${exports})

set(plugins treadle_fst treadle_pieces)
if(TARGET treadle_cuda)
  list(APPEND plugins treadle_cuda)
endif()

file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET treadle_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${libraries_from_programs})
set_property(TARGET treadle ${plugins} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
# For dependencies that were found outside the system's folders.
set_property(TARGET treadle treadle_cli ${plugins} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)

if(SKBUILD)
  # PyTorch's OpenMP, cuBLASLt and cuDNN come first, so that a process has one of each whichever
  # package it imports first.
  set_property(TARGET treadle ${plugins} APPEND PROPERTY INSTALL_RPATH
    $ORIGIN/../../torch/lib $ORIGIN/../../nvidia/cu13/lib $ORIGIN/../../nvidia/cublas/lib
    $ORIGIN/../../nvidia/cudnn/lib)
  set_property(TARGET treadle_python PROPERTY INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})
  install(TARGETS treadle_python DESTINATION .)
else()
  # A wheel cannot hold the links that this makes. Before 1.0, a minor version may break the ABI.
  set_target_properties(treadle PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()

install(TARGETS treadle treadle_fst_interface EXPORT treadle
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS treadle_cli ${plugins} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES LICENSE TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/treadle)
install(EXPORT treadle NAMESPACE treadle:: FILE treadle-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(treadle-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/treadle-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/treadle.pc.in treadle.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/treadle.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
