// A row's largest values and its log-sum, for the searches.
#include "cuda/cuda_nn.h"
#include "cuda/nn_floats.cuh"

namespace treadle::cuda {
namespace {

// A warp passes over its row once for each rank, and once for the sum. All but the first pass hit
// the cache.
struct RankBody {
  nn::RankOptions options;
  int64_t width;
  Floats x;
  const int32_t* picks;
  int picked;
  float* result;

  struct Entry {
    float value;
    int column;
  };

  __device__ float Read(int64_t row, int column) const {
    const float value = x[row * width + column];
    const bool left_out = column >= options.gap_begin && column < options.gap_end;
    return left_out ? static_cast<float>(kLogZero) : value;
  }

  // The entry that ranks next after `last`. The column is -1 if there is none.
  __device__ Entry Next(int64_t row, Entry last) const {
    Entry best = {static_cast<float>(kLogZero), -1};
#pragma unroll 8
    for (int column = Lane(); column < options.end; column += kWarp) {
      const float value = Read(row, column);
      const bool later = value < last.value || (value == last.value && column > last.column);
      if (later && value > best.value) best = {value, column};
    }
    const float top = WarpMax(best.value);
    return {top, -WarpMax(best.value == top ? -best.column : -options.end)};
  }

  __device__ float LogSum(int64_t row, float largest) const {
    const float shift = ShiftFor(largest);
    float sum = 0;
#pragma unroll 8
    for (int column = Lane(); column < options.end; column += kWarp) {
      sum += FastExp(Read(row, column) - shift);
    }
    return shift + logf(WarpSum(sum));
  }

  __device__ void operator()(int64_t row) const {
    float* const out = result + row * (1 + picked + 2 * options.count);
    for (int i = Lane(); i < picked; i += kWarp) {
      out[1 + i] = x[row * width + picks[row * picked + i]];
    }
    Entry entry = Next(row, {-static_cast<float>(kLogZero), -1});
    const float log_sum = LogSum(row, entry.value);
    if (Lane() == 0) out[0] = log_sum;
    for (int rank = 0; rank < options.count; ++rank) {
      if (rank > 0) entry = Next(row, entry);
      if (Lane() == 0) {
        out[1 + picked + rank] = entry.value;
        out[1 + picked + options.count + rank] = static_cast<float>(entry.column);
      }
    }
  }
};

}  // namespace

void CudaNn::Rank(const RankArgs& args) {
  const int64_t rows = args.x.shape[0];
  const Buffer<int32_t> picks(stream_.backend(), args.picks);
  ForEachRow(stream_, rows,
             RankBody{args.options, args.x.shape[1], args.x, picks.get(),
                      static_cast<int>(std::ssize(args.picks) / rows), args.out.as<float>()});
}

}  // namespace treadle::cuda
