#include "cuda/gemm.h"

#include <cublasLt.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>

#include "cuda/column_sums.h"
#include "cuda/library.h"
#include "cuda/transfer.h"
#include "cuda/tuning.h"

namespace treadle::cuda {
namespace {

constexpr uint64_t kMaxWorkspace = uint64_t{32} << 20;  // What NVIDIA recommends for Hopper.
constexpr uint32_t kFullAlignment = 256;

// cuBLASLt's kernels put the batch, and in some versions the result's rows, on a grid's short axes.
constexpr int64_t kMaxBatch = 65535;
constexpr int64_t kMaxRows = 1 << 20;

const Library& CublasLt() {
  static const Library kLibrary("cuBLASLt", "matrix products on the GPU", {TREADLE_CUBLASLT_NAMES});
  return kLibrary;
}

#define TREADLE_LT(name) TREADLE_FUNCTION_OF(CublasLt, name)

void CheckLt(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    Fail<Error>("cuBLASLt failed: {}", TREADLE_LT(cublasLtGetStatusString)(status));
  }
}

// The product itself may refuse a kernel that the heuristic has offered.
bool Supported(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) CheckLt(status);
  return status == CUBLAS_STATUS_SUCCESS;
}

// For the current device.
cublasLtHandle_t HandleFor(int device) {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = handles[device];
  if (handle == nullptr) CheckLt(TREADLE_LT(cublasLtCreate)(&handle));
  return handle;
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

cudaDataType_t TypeOf(DType dtype) {
  if (dtype == DType::kFloat64) return CUDA_R_64F;
  if (dtype == DType::kFloat32) return CUDA_R_32F;
  return dtype == DType::kFloat16 ? CUDA_R_16F : CUDA_R_16BF;
}

// A matrix as cuBLASLt sees its transpose. That library is column-major, so it is asked for
// c' = b' a'.
struct Operand {
  explicit Operand(const TensorView& whole) : layout(nullptr, nullptr) {
    const bool batched = whole.rank() == 3;
    const TensorView view = batched ? whole.Select(0, 0) : whole;
    const int64_t batch_stride = batched ? whole.strides[0] : 0;
    const bool by_rows = (view.strides[1] == 1 || view.shape[1] == 1) &&
                         (view.shape[0] == 1 || view.strides[0] >= view.shape[1]);
    const TensorView stored = by_rows ? view : view.Transposed();
    // The stride of an axis of extent 1 may be anything.
    const int64_t leading =
        stored.shape[0] == 1 ? std::max(stored.shape[1], stored.strides[0]) : stored.strides[0];
    if ((stored.strides[1] != 1 && stored.shape[1] != 1) || leading < stored.shape[1]) {
      Fail("a matrix of shape {} has strides {}; expected one of 1 and rows that do not overlap",
           ToString(view.shape), ToString(view.strides));
    }
    operation = by_rows ? CUBLAS_OP_N : CUBLAS_OP_T;
    const uint64_t bits = reinterpret_cast<uintptr_t>(view.data) | kFullAlignment |
                          static_cast<uint64_t>((leading | batch_stride) * SizeOf(view.dtype));
    alignment = static_cast<uint32_t>(bits & -bits);
    cublasLtMatrixLayout_t created = nullptr;
    CheckLt(TREADLE_LT(cublasLtMatrixLayoutCreate)(&created, TypeOf(view.dtype), stored.shape[1],
                                                   stored.shape[0], leading));
    layout = {created, TREADLE_LT(cublasLtMatrixLayoutDestroy)};
    if (!batched) return;
    const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      CheckLt(
          TREADLE_LT(cublasLtMatrixLayoutSetAttribute)(created, attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(whole.shape[0]));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batch_stride);
  }

  Owned<cublasLtMatrixLayout_t> layout;
  cublasOperation_t operation;
  uint32_t alignment;
};

class Product {
 public:
  Product(const Stream& stream, const TensorView& a, const TensorView& b, const TensorView& c)
      : stream_(stream), a_(a), b_(b), c_(c), first_(b), second_(a), result_(c) {
    Require(result_.operation == CUBLAS_OP_N,
            "a product's result has strides {}; the last must be 1", ToString(c.strides));
  }

  // Returns false, having done nothing, if the library has no kernel for it.
  bool Run(const void* bias, bool accumulate) const {
    const auto description = Describe(bias);
    const auto choice = Choose(description.get());
    if (!choice) return false;
    const std::shared_ptr<void> workspace = stream_.Workspace(choice->workspaceSize);
    return VisitReal(c_.dtype, [&]<class Real>(Real) {
      const Real alpha = 1;
      const Real beta = accumulate ? 1 : 0;
      return Supported(TREADLE_LT(cublasLtMatmul)(
          HandleFor(stream_.gpu().index), description.get(), &alpha, b_.data, first_.layout.get(),
          a_.data, second_.layout.get(), &beta, c_.data, result_.layout.get(), c_.data,
          result_.layout.get(), &choice->algo, workspace.get(), choice->workspaceSize,
          stream_.handle()));
    });
  }

 private:
  Owned<cublasLtMatmulDesc_t> Describe(const void* bias) const {
    const bool wide = c_.dtype == DType::kFloat64;
    cublasLtMatmulDesc_t created = nullptr;
    CheckLt(TREADLE_LT(cublasLtMatmulDescCreate)(
        &created, wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, wide ? CUDA_R_64F : CUDA_R_32F));
    Owned<cublasLtMatmulDesc_t> description(created, TREADLE_LT(cublasLtMatmulDescDestroy));
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      CheckLt(TREADLE_LT(cublasLtMatmulDescSetAttribute)(created, attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, first_.operation);
    set(CUBLASLT_MATMUL_DESC_TRANSB, second_.operation);
    if (bias != nullptr) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    }
    return description;
  }

  std::optional<cublasLtMatmulHeuristicResult_t> Choose(cublasLtMatmulDesc_t description) const {
    cublasLtMatmulPreference_t created = nullptr;
    CheckLt(TREADLE_LT(cublasLtMatmulPreferenceCreate)(&created));
    const Owned<cublasLtMatmulPreference_t> preference(created,
                                                       TREADLE_LT(cublasLtMatmulPreferenceDestroy));
    const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      CheckLt(TREADLE_LT(cublasLtMatmulPreferenceSetAttribute)(created, attribute, &value,
                                                               sizeof value));
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace);
    // Partial sums stay in float32 and are added in a fixed order.
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, first_.alignment);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, second_.alignment);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result_.alignment);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result_.alignment);
    cublasLtMatmulHeuristicResult_t choice{};
    int found = 0;
    const cublasStatus_t status = TREADLE_LT(cublasLtMatmulAlgoGetHeuristic)(
        HandleFor(stream_.gpu().index), description, first_.layout.get(), second_.layout.get(),
        result_.layout.get(), result_.layout.get(), created, 1, &choice, &found);
    return Supported(status) && found > 0 ? std::optional(choice) : std::nullopt;
  }

  const Stream& stream_;
  const TensorView& a_;
  const TensorView& b_;
  const TensorView& c_;
  Operand first_;
  Operand second_;
  Operand result_;
};

// `a` and `b` have no extent of 0, and none beyond the library's limits.
void Multiply(const Stream& stream, const TensorView& a, const TensorView& b, const TensorView& c,
              const GemmOptions& options) {
  const DeviceGuard guard(stream.gpu().index);
  const Product product(stream, a, b, c);
  const void* bias = options.bias.data;
  if (bias != nullptr) {
    // Not every dtype, alignment and shape has a kernel that adds the bias.
    const bool fusable = c.dtype != DType::kFloat64 && b.shape[0] > 1 && b.shape[1] > 1 &&
                         reinterpret_cast<uintptr_t>(bias) % 16 == 0;
    if (fusable && product.Run(bias, options.accumulate)) return;
    SpreadRow(stream, c, options.bias, options.accumulate);
  }
  if (!product.Run(nullptr, options.accumulate || bias != nullptr)) {
    Fail<Error>("cuBLASLt has no kernel for {} {} times {} into {}", NameOf(a.dtype),
                ToString(a.shape), ToString(b.shape), NameOf(c.dtype));
  }
}

// A bias's gradient. The result is so small that cuBLASLt may give it to a few multiprocessors.
bool IsSumOfRows(const TensorView& a, const TensorView& b, const TensorView& c,
                 const GemmOptions& options) {
  return c.rank() == 2 && c.shape[0] == 1 && options.accumulate && !options.bias.defined() &&
         SizeOf(c.dtype) > 2 && a.strides[1] == 1 && b.strides[1] == 1 && c.strides[1] == 1 &&
         Tuning("TREADLE_CUDA_COLUMN_SUMS", 1, 0, 1) == 1;
}

}  // namespace

void Gemm(const Stream& stream, const TensorView& a, const TensorView& b, const TensorView& c,
          const GemmOptions& options) {
  if (c.elements() == 0) return;
  const bool batched = c.rank() == 3;
  if (a.elements() == 0) {
    for (int64_t i = 0; i < (batched ? c.shape[0] : 1); ++i) {
      SpreadRow(stream, batched ? c.Select(0, i) : c, options.bias, options.accumulate);
    }
    return;
  }
  if (IsSumOfRows(a, b, c, options)) return AddColumnSums(stream, b, a.data, c.data);
  const int64_t most = batched ? kMaxBatch : kMaxRows;
  for (int64_t first = 0; first < c.shape[0]; first += most) {
    const auto part = [&](const TensorView& whole) {
      return whole.Slice(0, first, std::min(first + most, c.shape[0]));
    };
    Multiply(stream, part(a), batched ? part(b) : b, part(c), options);
  }
}

}  // namespace treadle::cuda
