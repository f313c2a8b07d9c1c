# The tests play a host program that has a CUDA runtime of its own: the emulation's or the toolkit's.
add_dependencies(${target} treadle_cuda_emulated)
target_include_directories(${target} BEFORE PRIVATE ${PROJECT_SOURCE_DIR}/tests/emulation/include)
target_link_libraries(${target} PRIVATE treadle_tools treadle_emulation)
if(TARGET treadle_cuda)
  add_dependencies(${target} treadle_cuda)
  # It is opened by its bare name, so that the test also runs beside a toolkit in another place.
  get_target_property(runtime treadle_cuda TREADLE_SHARED_RUNTIME)
  get_target_property(toolkit treadle_cuda TREADLE_TOOLKIT_LIBRARIES)
  set_property(TARGET ${target} APPEND PROPERTY BUILD_RPATH ${toolkit})
endif()
target_compile_definitions(${target} PRIVATE TREADLE_SHARED_RUNTIME="${runtime}")
