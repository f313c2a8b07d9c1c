#include "cuda/column_sums.h"
#include "cuda/nn_floats.cuh"
#include "treadle/backend/tensor.h"

namespace treadle::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;

// Each kind of terms adds N columns of a row to a thread's sums.
template <class T, int N>
struct WeightedTerms {
  const T* matrix;
  int64_t pitch;
  const T* weights;

  __device__ void AddTo(Wide<T> (&sums)[N], int64_t row, int64_t column) const {
    const Wide<T> weight = weights != nullptr ? Widen(weights[row]) : 1;
    if constexpr (N == 1) {
      sums[0] += weight * Widen(matrix[row * pitch + column]);
    } else {
      const auto values = Vector<T>::Load(matrix + row * pitch + column);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += weight * values[i];
    }
  }
};

template <int N>
struct NormalizedTerms {
  Floats matrix;
  Floats x;
  int64_t pitch;
  const float* moments;

  __device__ void AddTo(float (&sums)[N], int64_t row, int64_t column) const {
    const Chunk<N> values = matrix.Load<N>(row * pitch + column);
    const Chunk<N> inputs = x.Load<N>(row * pitch + column);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      sums[i] += values[i] * ((inputs[i] - moments[2 * row]) * moments[2 * row + 1]);
    }
  }
};

// Block (x, y) sums 32 N columns over span y of the rows, which its warps take in turn. A lone span
// is added to `sums`; each of several fills a row of it.
template <int N, class Real, class Terms>
__global__ void __launch_bounds__(kThreads)
    ColumnSumKernel(const __grid_constant__ Terms terms, int64_t rows, int64_t columns,
                    int64_t span, Real* sums) {
  static_assert(N <= kWarps);
  __shared__ Real shares[kWarps][N][kWarp];
  const int warp = static_cast<int>(threadIdx.x / kWarp);
  const int64_t column = (int64_t{blockIdx.x} * kWarp + Lane()) * N;
  const int64_t end = column < columns ? Smaller(rows, (blockIdx.y + 1) * span) : 0;
  Real own[N] = {};
#pragma unroll 4
  for (int64_t row = blockIdx.y * span + warp; row < end; row += kWarps) {
    terms.AddTo(own, row, column);
  }
#pragma unroll
  for (int i = 0; i < N; ++i) shares[warp][i][Lane()] = own[i];
  __syncthreads();
  if (warp >= N || column >= columns) return;
  Real* out = sums + blockIdx.y * columns + column + warp;
  Real sum = gridDim.y == 1 ? *out : 0;
#pragma unroll
  for (const auto& share : shares) sum += share[warp][Lane()];
  *out = sum;
}

template <int N, class Real, class Terms>
void AddSums(const Stream& stream, const Terms& terms, int64_t rows, int64_t columns, Real* sums) {
  constexpr int64_t kMostSpans = 256;  // Also the most rows that one launch sums alone.
  const int64_t span =
      rows <= kMostSpans ? kMostSpans : Larger<int64_t>(64, CeilDiv(rows, kMostSpans));
  const unsigned spans = BlocksFor(rows, span);
  const auto partial = spans > 1 ? Buffer<Real>(stream.backend(), spans * columns) : Buffer<Real>();
  Launch(stream, ColumnSumKernel<N, Real, Terms>,
         {{BlocksFor(columns, int64_t{kWarp} * N), spans}, kThreads}, terms, rows, columns, span,
         spans > 1 ? partial.get() : sums);
  if (spans <= 1) return;
  AddSums<1>(stream, WeightedTerms<Real, 1>{partial.get(), columns, nullptr}, spans, columns, sums);
}

}  // namespace

void AddColumnSums(const Stream& stream, const TensorView& matrix, const void* weights,
                   void* sums) {
  const int64_t columns = matrix.shape[1];
  const int64_t pitch = matrix.strides[0];
  VisitFloat(matrix.dtype, [&]<class T>(T) {
    const auto add = [&]<int N>(std::integral_constant<int, N>) {
      AddSums<N>(stream, WeightedTerms<T, N>{matrix.as<T>(), pitch, static_cast<const T*>(weights)},
                 matrix.shape[0], columns, static_cast<Wide<T>*>(sums));
    };
    constexpr int kSize = Vector<T>::kSize;
    if (IsAligned(matrix.data) && (columns | pitch) % kSize == 0) {
      return add(std::integral_constant<int, kSize>{});
    }
    add(std::integral_constant<int, 1>{});
  });
}

void AddNormalizedSums(const Stream& stream, const TensorView& matrix, const TensorView& x,
                       const float* moments, float* sums) {
  const int64_t columns = x.shape[1];
  VisitChunk(columns, {matrix, x}, [&](auto n) {
    AddSums<n>(stream, NormalizedTerms<n>{matrix, x, columns, moments}, x.shape[0], columns, sums);
  });
}

}  // namespace treadle::cuda
