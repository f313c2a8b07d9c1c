// Kernels that sum along or across rows: layer normalisation and sparse mixing.
#include "cuda/column_sums.h"
#include "cuda/cuda_nn.h"
#include "cuda/nn_floats.cuh"

namespace treadle::cuda {
namespace {

template <int N>
struct MixBody {
  const int32_t* offsets;
  const nn::RowTerm* terms;
  int64_t width;
  Floats x;
  Floats out;
  bool accumulate;

  __device__ void operator()(int64_t index) const {
    const int64_t row = index * N / width;
    const int64_t column = index * N - row * width;
    if (accumulate && offsets[row] == offsets[row + 1]) return;
    Chunk<N> sums = accumulate ? out.Load<N>(index * N) : Chunk<N>{};
    for (int32_t term = offsets[row]; term < offsets[row + 1]; ++term) {
      const Chunk<N> values = x.Load<N>(terms[term].row * width + column);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += terms[term].weight * values[i];
    }
    out.Store(index * N, sums);
  }
};

// A warp passes over its row several times; all but the first hit the cache.
template <int N>
struct NormalizeBody {
  int64_t width;
  Floats x;
  Floats gain;
  Floats bias;
  float epsilon;
  float* moments;
  Floats out;

  // The mean of x - centre, or of its square.
  __device__ float Moment(int64_t row, float centre, bool square) const {
    float sum = 0;
    for (int64_t column = int64_t{Lane()} * N; column < width; column += int64_t{kWarp} * N) {
      const Chunk<N> values = x.Load<N>(row * width + column);
#pragma unroll
      for (int i = 0; i < N; ++i) sum += (values[i] - centre) * (square ? values[i] - centre : 1);
    }
    return WarpSum(sum) / static_cast<float>(width);
  }

  __device__ void operator()(int64_t row) const {
    const float mean = Moment(row, 0, false);
    const float inverse = 1 / sqrtf(Moment(row, mean, true) + epsilon);
    if (Lane() < 2) moments[2 * row + Lane()] = Lane() == 0 ? mean : inverse;
    for (int64_t column = int64_t{Lane()} * N; column < width; column += int64_t{kWarp} * N) {
      Chunk<N> values = x.Load<N>(row * width + column);
      const Chunk<N> gains = gain.Load<N>(column);
      const Chunk<N> biases = bias.Load<N>(column);
#pragma unroll
      for (int i = 0; i < N; ++i) values[i] = (values[i] - mean) * inverse * gains[i] + biases[i];
      out.Store(row * width + column, values);
    }
  }
};

template <int N>
struct NormalizeGradientBody {
  int64_t width;
  Floats x;
  Floats gain;
  const float* moments;
  Floats upstream;
  Floats out;
  bool accumulate;

  struct Factors {
    Chunk<N> scaled;
    Chunk<N> normal;
  };

  __device__ Factors Read(int64_t row, int64_t column) const {
    Factors read = {upstream.Load<N>(row * width + column), x.Load<N>(row * width + column)};
    const Chunk<N> gains = gain.Load<N>(column);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      read.scaled[i] *= gains[i];
      read.normal[i] = (read.normal[i] - moments[2 * row]) * moments[2 * row + 1];
    }
    return read;
  }

  __device__ void operator()(int64_t row) const {
    float scaled_mean = 0;
    float product_mean = 0;
    for (int64_t column = int64_t{Lane()} * N; column < width; column += int64_t{kWarp} * N) {
      const Factors read = Read(row, column);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        scaled_mean += read.scaled[i];
        product_mean += read.scaled[i] * read.normal[i];
      }
    }
    scaled_mean = WarpSum(scaled_mean) / static_cast<float>(width);
    product_mean = WarpSum(product_mean) / static_cast<float>(width);
    for (int64_t column = int64_t{Lane()} * N; column < width; column += int64_t{kWarp} * N) {
      const Factors read = Read(row, column);
      Chunk<N> sums = accumulate ? out.Load<N>(row * width + column) : Chunk<N>{};
#pragma unroll
      for (int i = 0; i < N; ++i) {
        sums[i] += nn::NormSlope(read.scaled[i], read.normal[i], scaled_mean, product_mean,
                                 moments[2 * row + 1]);
      }
      out.Store(row * width + column, sums);
    }
  }
};

}  // namespace

void CudaNn::MixRows(const RowMix& mix, const TensorView& x, const TensorView& out,
                     bool accumulate) {
  const Buffer<int32_t> offsets(stream_.backend(), mix.offsets);
  const Buffer<nn::RowTerm> terms(stream_.backend(), mix.terms);
  VisitChunk(out.shape[1], {x, out}, [&](auto n) {
    ForEach(stream_, out.elements() / n,
            MixBody<n>{offsets.get(), terms.get(), out.shape[1], x, out, accumulate});
  });
}

void CudaNn::AddColumnSums(const TensorView& x, float* sums) {
  const int64_t width = x.shape[x.rank() - 1];
  cuda::AddColumnSums(stream_, x.Reshaped({x.elements() / width, width}), nullptr, sums);
}

void CudaNn::Normalize(const NormArgs& args, const float* bias, float epsilon,
                       const TensorView& out) {
  const int64_t width = args.x.shape[1];
  VisitChunk(width, {args.x, args.gain, bias, out}, [&](auto n) {
    ForEachRow(stream_, args.x.shape[0],
               NormalizeBody<n>{width, args.x, args.gain, bias, epsilon, args.moments, out});
  });
}

void CudaNn::NormalizeGradient(const NormArgs& args, const NormGradients& gradients) {
  const int64_t rows = args.x.shape[0];
  const int64_t width = args.x.shape[1];
  VisitChunk(width, {args.x, args.gain, gradients.upstream, gradients.x}, [&](auto n) {
    ForEachRow(stream_, rows,
               NormalizeGradientBody<n>{width, args.x, args.gain, args.moments, gradients.upstream,
                                        gradients.x, gradients.accumulate});
  });
  AddNormalizedSums(stream_, gradients.upstream, args.x, args.moments, gradients.gain);
  AddColumnSums(gradients.upstream, gradients.bias);
}

}  // namespace treadle::cuda
