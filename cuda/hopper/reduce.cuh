// What a warp does with its 16 rows of a tile of logits, which it holds in registers.
#pragma once

#include "cuda/hopper/logits.cuh"
#include "cuda/summary.cuh"

namespace treadle::cuda::hopper {

/// From a product's `sums` to the lane's two rows, as pairs of T. The warp's lanes hold the tile's
/// `bias` between them.
template <class T>
__device__ void AddBiasAndRound(const float (&sums)[128], uint4 bias, uint32_t (&pairs)[2][32]) {
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    const uint32_t words[] = {bias.x, bias.y, bias.z, bias.w};
    const uint32_t pair = __shfl_sync(kAllLanes, words[i % 4], i / 4 * 4 + Lane() % 4);
    const Vector<T> added = Vector<T>::Unpack({pair, 0, 0, 0});
    pairs[0][i] = PackPair<T>(sums[4 * i] + added[0], sums[4 * i + 1] + added[1]);
    pairs[1][i] = PackPair<T>(sums[4 * i + 2] + added[0], sums[4 * i + 3] + added[1]);
  }
}

/// `words[index]`, by a tree of selections: registers cannot be indexed.
template <int kCount>
__device__ uint32_t Select(const uint32_t* words, int index) {
  if constexpr (kCount == 1) {
    return words[0];
  } else {
    const uint32_t low = Select<kCount / 2>(words, index);
    const uint32_t high = Select<kCount / 2>(words + kCount / 2, index);
    return (index & kCount / 2) != 0 ? high : low;
  }
}

/// A lane's 64 logits of one row, in pairs, begin at output `first`. The row's four lanes hold its
/// first four `units`, which are mostly all.
template <class T>
__device__ void Pick(const LogitArgs& args, int row, int held, int first,
                     const uint32_t (&pairs)[32]) {
#pragma unroll 1
  for (int pick = 0;; ++pick) {
    const int64_t at = pick * args.pitch + row;
    const int unit = pick < 4 ? __shfl_sync(kAllLanes, held, pick, 4) : args.units[at];
    if (pick > 0 && __any_sync(kAllLanes, unit >= 0) == 0) return;
    const int output = unit - first;
    if (output < 0 || output >= kTileOutputs || output / 2 % 4 != Lane() % 4) continue;
    const uint32_t pair = Select<32>(pairs, output / 8);
    args.picked[at] = Widen(T{static_cast<uint16_t>(pair >> (output % 2 * 16))});
  }
}

/// Adds the tokens among those logits to the row's summary.
template <class T, bool kSplit>
__device__ void Summarize(const LogitArgs& args, int first, uint32_t (&pairs)[32],
                          RunningSummary<float, kSplit>& summary) {
  const int lane = Lane();
  const int tokens = args.rules.vocabulary.tokens - first;
  if (tokens < kTileOutputs) {
    const uint32_t nothing =
        PackPair<T>(static_cast<float>(kLogZero), static_cast<float>(kLogZero));
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      if (OutputAt(lane, 2 * i + 1) >= tokens) pairs[i] = (pairs[i] & 0xFFFF) | nothing << 16;
      if (OutputAt(lane, 2 * i) >= tokens) pairs[i] = nothing;
    }
  }
#pragma unroll
  for (int part = 0; part < 2; ++part) {
    float values[32];
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const uint32_t* words = pairs + 16 * part + i / 8 * 4;
      values[i] = Vector<T>::Unpack({words[0], words[1], words[2], words[3]})[i % 8];
    }
    summary.template Add<2>(values,
                            [&](int pair) { return first + OutputAt(lane, 32 * part + 2 * pair); });
  }
}

}  // namespace treadle::cuda::hopper
