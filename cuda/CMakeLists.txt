# The CUDA backend, as a plug-in that the library loads at run time.
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "nvcc was not found, so the CUDA plug-in is not built")
  return()
endif()

set(TREADLE_CUDA_ARCHITECTURES "" CACHE STRING
  "GPU architectures as for CUDA_ARCHITECTURES, or 'release'. Empty is this machine's GPU")
set(architectures ${TREADLE_CUDA_ARCHITECTURES})
if(architectures STREQUAL "release")
  set(architectures 80 90a-real)  # 80 includes PTX, which every later GPU can run.
elseif(NOT architectures)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE present ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" present "${present}")
  string(REPLACE "." "" architectures "${present}")
  list(REMOVE_DUPLICATES architectures)
  if(NOT architectures)
    set(architectures 80)
  endif()
endif()

set(CMAKE_CUDA_ARCHITECTURES 80)  # For CMake's own checks, which may not know the name 90a.
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
if(CUDAToolkit_VERSION VERSION_LESS 12)
  message(WARNING "CUDA ${CUDAToolkit_VERSION} is older than 12, so the CUDA plug-in is not built")
  return()
endif()
find_package(fmt REQUIRED)
message(STATUS "CUDA ${CUDAToolkit_VERSION} plug-in for architectures ${architectures}")

# CMake knows these from 3.25.2 on.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
include_directories(${PROJECT_SOURCE_DIR})
# Device code that calls a host function would otherwise get a warning, and fail only on a GPU.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--Werror=cross-execution-space-call>")

# Hopper's own instructions exist in no other architecture, and are launched on no other GPU.
add_library(treadle_cuda_hopper OBJECT hopper/logits.cu)
set_target_properties(treadle_cuda_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
target_link_libraries(treadle_cuda_hopper PRIVATE treadle)

file(GLOB sources CONFIGURE_DEPENDS *.cc *.cu)
add_library(treadle_cuda MODULE ${sources})
set_target_properties(treadle_cuda PROPERTIES CUDA_ARCHITECTURES "${architectures}")
target_link_libraries(treadle_cuda PRIVATE
  treadle_cuda_hopper treadle fmt::fmt CUDA::cudart_static ${CMAKE_DL_LIBS})
target_link_options(treadle_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
include(cudnn/cudnn.cmake)

# cuBLASLt is opened by the first matrix product, under one of these names.
string(REPLACE ";" "," listed "${architectures}")
set_source_files_properties(gemm.cc PROPERTIES COMPILE_DEFINITIONS
  "TREADLE_CUBLASLT_NAMES=\"libcublasLt.so.${CUDAToolkit_VERSION_MAJOR}\",\"libcublasLt.so.13\",\"libcublasLt.so.12\",\"${CUDAToolkit_LIBRARY_DIR}/libcublasLt.so.${CUDAToolkit_VERSION_MAJOR}\"")
set_source_files_properties(stream.cc PROPERTIES COMPILE_DEFINITIONS
  "TREADLE_CUDA_ARCHITECTURES=\"${listed}\"")
set_source_files_properties(cuda_backend.cc PROPERTIES COMPILE_DEFINITIONS
  "TREADLE_VERSION=\"${PROJECT_VERSION}\"")

# For tests, which make streams and graphs as a host program would.
set_target_properties(treadle_cuda PROPERTIES
  TREADLE_SHARED_RUNTIME libcudart.so.${CUDAToolkit_VERSION_MAJOR}
  TREADLE_TOOLKIT_LIBRARIES ${CUDAToolkit_LIBRARY_DIR})
