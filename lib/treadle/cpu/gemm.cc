#include "treadle/cpu/gemm.h"

#include <omp.h>

#include <algorithm>
#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

#include "treadle/backend/host_memory.h"
#include "treadle/backend/tensor.h"
#include "treadle/base/check.h"
#include "treadle/base/parallel.h"
#include "treadle/cpu/double_gemm.h"
#include "treadle/kernels/math.h"

namespace treadle {
namespace {

// oneDNN splits a product for as many threads as it asks for, and leaves out the parts of those
// that it does not get. While this lives, it asks for no more than OMP_THREAD_LIMIT and the like
// allow.
class WholeTeam {
 public:
  WholeTeam() {
    omp_set_dynamic(0);
    omp_set_num_threads(HostThreads());
  }
  WholeTeam(const WholeTeam&) = delete;
  WholeTeam& operator=(const WholeTeam&) = delete;
  ~WholeTeam() {
    omp_set_dynamic(dynamic_);
    omp_set_num_threads(threads_);
  }

 private:
  int dynamic_ = omp_get_dynamic();
  int threads_ = omp_get_max_threads();
};

// A matrix as BLAS takes it. The stride of an axis of extent 1 may be anything, so it is not used.
struct BlasMatrix {
  bool transposed;
  int64_t leading;

  explicit BlasMatrix(const TensorView& view)
      : transposed(view.strides[1] != 1 && view.shape[1] > 1) {
    const int outer = transposed ? 1 : 0;
    leading = view.shape[outer] > 1 ? view.strides[outer] : view.shape[1 - outer];
  }
  char flag() const { return transposed ? 'T' : 'N'; }
};

Tensor Converted(const TensorView& view, DType dtype) {
  Tensor copy = HostTensor(view.shape, dtype);
  CopyOnHost(copy, view);
  return copy;
}

// Sets each row of `c` to what the product is added to.
template <class Real>
void StartRows(const TensorView& c, const GemmOptions& options) {
  if (options.accumulate && !options.bias.defined()) return;
  ParallelRanges(c.shape[0], CeilDiv<int64_t>(1 << 15, c.shape[1]),
                 [&](int64_t begin, int64_t end) {
                   const Real* bias = options.bias.as<Real>();
                   for (int64_t i = begin; i < end; ++i) {
                     Real* row = c.as<Real>() + i * c.strides[0];
                     if (bias == nullptr) {
                       std::fill_n(row, c.shape[1], 0);
                     } else if (options.accumulate) {
                       std::transform(row, row + c.shape[1], bias, row, std::plus<>());
                     } else {
                       std::copy_n(bias, c.shape[1], row);
                     }
                   }
                 });
}

void FloatGemm(const TensorView& a, const TensorView& b, const TensorView& c,
               const GemmOptions& options) {
  const bool adds = options.accumulate || options.bias.defined() || a.shape[1] == 0;
  if (adds) StartRows<float>(c, options);
  if (a.shape[1] == 0) return;
  const BlasMatrix left(a);
  const BlasMatrix right(b);
  const dnnl_status_t status = dnnl_sgemm(
      left.flag(), right.flag(), c.shape[0], c.shape[1], a.shape[1], 1, a.as<float>(), left.leading,
      b.as<float>(), right.leading, adds ? 1 : 0, c.as<float>(), BlasMatrix(c).leading);
  Require<Error>(status == dnnl_success, "oneDNN's sgemm failed with status {}",
                 static_cast<int>(status));
}

dnnl::memory::desc Describe(const TensorView& view) {
  const BlasMatrix matrix(view);
  using Type = dnnl::memory::data_type;
  return {{view.shape[0], view.shape[1]},
          view.dtype == DType::kBFloat16 ? Type::bf16 : Type::f32,
          matrix.transposed ? dnnl::memory::dims{1, matrix.leading}
                            : dnnl::memory::dims{matrix.leading, 1}};
}

// oneDNN caches the primitive, so only a new shape pays for making one.
void BFloat16Gemm(const TensorView& a, const TensorView& b, const TensorView& c,
                  const GemmOptions& options) {
  static const dnnl::engine kEngine(dnnl::engine::kind::cpu, 0);
  dnnl::primitive_attr attributes;
  if (options.accumulate) {
    dnnl::post_ops sum;
    sum.append_sum();
    attributes.set_post_ops(sum);
  }
  const auto bias = options.bias.defined() ? Describe(options.bias.Reshaped({1, c.shape[1]}))
                                           : dnnl::memory::desc();
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc product(kEngine, Describe(a), Describe(b), bias, Describe(c),
                                             attributes);
#else
  const dnnl::matmul::primitive_desc product({Describe(a), Describe(b), bias, Describe(c)},
                                             attributes, kEngine);
#endif
  std::unordered_map<int, dnnl::memory> arguments = {
      {DNNL_ARG_SRC, {Describe(a), kEngine, a.data}},
      {DNNL_ARG_WEIGHTS, {Describe(b), kEngine, b.data}},
      {DNNL_ARG_DST, {Describe(c), kEngine, c.data}}};
  if (options.bias.defined()) arguments[DNNL_ARG_BIAS] = {bias, kEngine, options.bias.data};
  dnnl::stream stream(kEngine);
  dnnl::matmul(product).execute(stream, arguments);
  stream.wait();
}

// oneDNN 3.7's matmul takes a single row or column to be dense, whatever its stride.
bool IsStridedVector(const TensorView& view) {
  return std::min(view.shape[0], view.shape[1]) == 1 && !view.contiguous();
}

void WidenedGemm(const TensorView& a, const TensorView& b, const TensorView& c,
                 const GemmOptions& options) {
  const Tensor sums = Converted(c, DType::kFloat32);
  const Tensor bias = options.bias.defined() ? Converted(options.bias, DType::kFloat32) : Tensor{};
  FloatGemm(Converted(a, DType::kFloat32), Converted(b, DType::kFloat32), sums,
            {options.accumulate, bias});
  CopyOnHost(c, sums);
}

}  // namespace

bool CpuMultipliesBFloat16() {
  const auto isa = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (isa & needed) == needed;
}

void CpuGemm(const TensorView& a, const TensorView& b, const TensorView& c,
             const GemmOptions& options) {
  if (c.rank() == 3) {
    return ParallelFor(c.shape[0], [&](int64_t i, int /*thread*/) {
      CpuGemm(a.Select(0, i), b.Select(0, i), c.Select(0, i), options);
    });
  }
  if (a.rank() != 2 || b.rank() != 2 || a.shape[1] != b.shape[0] || a.dtype != b.dtype ||
      c.shape != Shape{a.shape[0], b.shape[1]}) {
    Fail("cannot multiply {} {} by {} {} into {}", NameOf(a.dtype), ToString(a.shape),
         NameOf(b.dtype), ToString(b.shape), ToString(c.shape));
  }
  if (c.elements() == 0) return;
  const WholeTeam team;
  if (a.dtype == DType::kFloat64) {
    StartRows<double>(c, options);
    AddDoubleProduct(a, b, c);
  } else if (a.dtype == DType::kFloat32) {
    FloatGemm(a, b, c, options);
  } else if (a.dtype == DType::kBFloat16 && a.shape[1] > 0 && CpuMultipliesBFloat16() &&
             !IsStridedVector(a) && !IsStridedVector(b) && !IsStridedVector(c)) {
    BFloat16Gemm(a, b, c, options);
  } else {
    WidenedGemm(a, b, c, options);
  }
}

}  // namespace treadle
