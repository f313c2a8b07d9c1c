// Column-major products as cuBLASLt's descriptors state them, with that library's checks.
#include <cublasLt.h>

#include <vector>

#include "treadle/kernels/math.h"

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
struct cublasLtContext {
  int device;
};

struct cublasLtMatrixLayoutOpaque_t {
  treadle::DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t batch = 1;
  int64_t batch_stride = 0;
};

struct cublasLtMatmulDescOpaque_t {
  bool wide;
  cublasOperation_t transpose_a = CUBLAS_OP_N;
  cublasOperation_t transpose_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct cublasLtMatmulPreferenceOpaque_t {
  uint64_t workspace = 0;
  uint32_t reductions = 0;
  cublasLtMatmulAlgo_t algo = {{256, 256, 256, 256}};
};

namespace treadle::emulation {
namespace {

using Layout = cublasLtMatrixLayoutOpaque_t;

constexpr size_t kWorkspace = 1024;

template <class T>
cublasStatus_t Set(T& field, const void* value, size_t bytes) {
  if (bytes != sizeof field) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t Destroy(T* object) {
  delete object;
  return CUBLAS_STATUS_SUCCESS;
}

// The rows and columns of op(matrix).
std::pair<int64_t, int64_t> ShapeOf(const Layout& layout, cublasOperation_t operation) {
  if (operation == CUBLAS_OP_T) return {layout.columns, layout.rows};
  return {layout.rows, layout.columns};
}

// op(matrix), dense and column-major.
template <class Real>
std::vector<Real> Gather(const void* data, const Layout& layout, cublasOperation_t operation) {
  const auto [rows, columns] = ShapeOf(layout, operation);
  std::vector<Real> dense(rows * columns);
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t at = operation == CUBLAS_OP_T ? i * layout.leading + j : j * layout.leading + i;
      dense[j * rows + i] = LoadFloat<Real>(data, layout.dtype, at);
    }
  }
  return dense;
}

// The real library lacks some kernels with a bias, and may say so at either call. This one lacks
// those for results with less than an `alignment`.
bool LacksBias(const cublasLtMatmulDescOpaque_t& description, const cublasLtMatmulAlgo_t& algo,
               uint32_t alignment) {
  return description.epilogue == CUBLASLT_EPILOGUE_BIAS && algo.alignments[3] < alignment;
}

struct Matmul {
  cublasLtMatmulDescOpaque_t description;
  const void *a, *b, *c;
  void* d;
  Layout a_layout, b_layout, c_layout, d_layout;

  Matmul OfBatch(int index) const {
    const auto moved = [index](const void* data, const Layout& layout) {
      return static_cast<char*>(const_cast<void*>(data)) +
             index * layout.batch_stride * SizeOf(layout.dtype);
    };
    return {description,        moved(a, a_layout), moved(b, b_layout),
            moved(c, c_layout), moved(d, d_layout), a_layout,
            b_layout,           c_layout,           d_layout};
  }

  template <class Real>
  void Run(Real alpha, Real beta) const {
    const auto left = Gather<Real>(a, a_layout, description.transpose_a);
    const auto right = Gather<Real>(b, b_layout, description.transpose_b);
    const auto [rows, depth] = ShapeOf(a_layout, description.transpose_a);
    // The real library chooses its kernel, and so the order of its sums, by the shape.
    const int64_t start = (rows + d_layout.columns + d_layout.batch) % depth;
    std::vector<Real> sums(rows);
    for (int64_t j = 0; j < d_layout.columns; ++j) {
      std::fill(sums.begin(), sums.end(), 0);
      for (int64_t step = 0; step < depth; ++step) {
        const int64_t k = start + step - (start + step < depth ? 0 : depth);
        const Real factor = right[j * depth + k];
        for (int64_t i = 0; i < rows; ++i) sums[i] += left[k * rows + i] * factor;
      }
      for (int64_t i = 0; i < rows; ++i) {
        Real value = alpha * sums[i];
        if (beta != 0) value += beta * LoadFloat<Real>(c, c_layout.dtype, j * c_layout.leading + i);
        if (description.epilogue == CUBLASLT_EPILOGUE_BIAS) {
          value += LoadFloat<Real>(description.bias, d_layout.dtype, i);
        }
        StoreFloat(d, d_layout.dtype, j * d_layout.leading + i, value);
      }
    }
  }
};

}  // namespace

extern "C" {

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an invalid value was passed" : "the call failed";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = new cublasLtContext;
  cudaGetDevice(&(*handle)->device);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType_t type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  if (rows == 0 || columns == 0 || leading < static_cast<int64_t>(rows)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  DType dtype = type == CUDA_R_32F ? DType::kFloat32 : DType::kFloat64;
  if (type == CUDA_R_16F) dtype = DType::kFloat16;
  if (type == CUDA_R_16BF) dtype = DType::kBFloat16;
  *layout = new Layout{dtype, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* description,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  const bool wide = compute == CUBLAS_COMPUTE_64F;
  if (scale != (wide ? CUDA_R_64F : CUDA_R_32F)) return CUBLAS_STATUS_INVALID_VALUE;
  *description = new cublasLtMatmulDescOpaque_t{wide};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  *preference = new cublasLtMatmulPreferenceOpaque_t;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return Destroy(layout);
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) {
  return Destroy(description);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return Destroy(preference);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return Set(layout->batch, value, bytes);
  return Set(layout->batch_stride, value, bytes);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) return Set(description->transpose_a, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSB) return Set(description->transpose_b, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) return Set(description->epilogue, value, bytes);
  return Set(description->bias, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) {
    return Set(preference->workspace, value, bytes);
  }
  if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) {
    return Set(preference->reductions, value, bytes);
  }
  const int operand = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  return Set(preference->algo.alignments[operand], value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/,
                                              cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  *found = 0;
  const auto [rows, depth] = ShapeOf(*a, description->transpose_a);
  if (ShapeOf(*b, description->transpose_b) != std::pair(depth, d->columns) || rows != d->rows ||
      a->batch != d->batch || b->batch != d->batch) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool widens = SizeOf(a->dtype) == 2 && d->dtype == DType::kFloat32;
  const bool typed = a->dtype == b->dtype && c->dtype == d->dtype &&
                     (a->dtype == d->dtype || widens) &&
                     description->wide == (a->dtype == DType::kFloat64);
  const bool fits = d->batch <= 65535 && d->columns < int64_t{65535} * 32;
  if (!typed || !fits || LacksBias(*description, preference->algo, 4))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  results[(*found)++] = {preference->algo, preference->workspace >= kWorkspace ? kWorkspace : 0};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  const auto aligned = [](const void* data, uint32_t bytes) {
    return reinterpret_cast<uintptr_t>(data) % bytes == 0;
  };
  int device = 0;
  cudaGetDevice(&device);
  if (device != handle->device || !aligned(a, algo->alignments[0]) ||
      !aligned(b, algo->alignments[1]) || !aligned(c, algo->alignments[2]) ||
      !aligned(d, algo->alignments[3]) || !aligned(workspace, 256)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (LacksBias(*description, *algo, 8)) return CUBLAS_STATUS_NOT_SUPPORTED;
  for (const void* data : std::initializer_list<const void*>{a, b, c, d, description->bias}) {
    RequireOffHost(data, "cublasLtMatmul");
  }
  const Matmul matmul{*description, a, b, c, d, *a_layout, *b_layout, *c_layout, *d_layout};
  const cudaError_t status =
      VisitReal(description->wide ? DType::kFloat64 : DType::kFloat32, [&]<class Real>(Real) {
        return Enqueue(stream, [=, scale = *static_cast<const Real*>(alpha),
                                kept = *static_cast<const Real*>(beta)] {
          std::fill_n(static_cast<char*>(workspace), workspace_bytes, 0);
          for (int i = 0; i < matmul.d_layout.batch; ++i) matmul.OfBatch(i).Run(scale, kept);
        });
      });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // extern "C"
}  // namespace treadle::emulation
// NOLINTEND(readability-identifier-naming)
