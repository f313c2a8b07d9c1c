find_package(hwy REQUIRED)
# oneDNN's own package file can ask for OpenCL headers, which its CPU engine does not need.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

treadle_add_folder(cpu)
target_include_directories(treadle SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(treadle PRIVATE hwy::hwy ${DNNL_LIBRARY})
# Each target is one more compilation of every kernel. On x86 that leaves AVX-512, AVX2 and the baseline.
# The bits below HWY_AVX3's are its newer variants, whose names depend on Highway's version.
target_compile_definitions(treadle PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|(HWY_AVX3-1)|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
