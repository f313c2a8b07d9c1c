// What attention does to a block of scores between its products, a warp to a query.
#pragma once

#include "cuda/nn_floats.cuh"
#include "cuda/nn_groups.h"

namespace treadle::cuda {

/// Some queries of every head of a group, and the keys that any of them sees. All four bounds are
/// multiples of kWide.
struct ScoreBlock {
  nn::Heads heads;
  const Member* members;
  int matrices;
  int query;
  int queries;
  int key;
  int keys;

  TensorView Queries(const TensorView& padded) const {
    return padded.Slice(1, query, query + queries);
  }
  TensorView Keys(const TensorView& padded) const { return padded.Slice(1, key, key + keys); }
  Shape shape() const { return {matrices, queries, keys}; }
  int64_t rows() const { return int64_t{matrices} * queries; }
};

/// One query's row of a block. A padded query sees no key.
struct QueryRow {
  __device__ QueryRow(const ScoreBlock& block, int64_t row)
      : member(block.members[row / block.queries / block.heads.count]),
        head(static_cast<int>(row / block.queries % block.heads.count)),
        query(block.query + static_cast<int>(row % block.queries)),
        first(block.heads.FirstKey(query) - block.key),
        end(query < member.length ? block.heads.EndOfKeys(query, member.length) - block.key
                                  : first),
        at(row * block.keys),
        slot(int64_t{member.begin + query} * block.heads.count + head),
        scale(block.heads.scale) {}

  /// The scaled scores of a chunk, with log zero for hidden keys.
  __device__ Chunk<kWide> Load(const Floats& scores, int column) const {
    Chunk<kWide> chunk = scores.Load<kWide>(at + column);
#pragma unroll
    for (int i = 0; i < kWide; ++i) {
      chunk[i] = Sees(column + i) ? scale * chunk[i] : static_cast<float>(kLogZero);
    }
    return chunk;
  }

  __device__ Chunk<kWide> Weights(const Floats& scores, int column, float log_sum) const {
    Chunk<kWide> chunk = Load(scores, column);
#pragma unroll
    for (int i = 0; i < kWide; ++i) chunk[i] = Sees(column + i) ? FastExp(chunk[i] - log_sum) : 0;
    return chunk;
  }

  __device__ bool Sees(int column) const { return column >= first && column < end; }

  Member member;
  int head;
  int query;
  int first;
  int end;
  int64_t at;
  int64_t slot;  ///< Of its log-sum.
  float scale;
};

inline constexpr int kSweep = kWarp * kWide;

struct Softmax {
  ScoreBlock block;
  Floats scores;
  Floats weights;
  float* log_sums;
  float* shown;  ///< Optional: [B, heads, longest, longest].
  int64_t longest;

  __device__ void operator()(int64_t index) const {
    const QueryRow row(block, index);
    auto max = static_cast<float>(kLogZero);
    for (int column = Lane() * kWide; column < row.end; column += kSweep) {
      for (const float score : row.Load(scores, column).values) max = Max(max, score);
    }
    max = WarpMax(max);
    float sum = 0;
    for (int column = Lane() * kWide; column < row.end; column += kSweep) {
      for (const float weight : row.Weights(scores, column, max).values) sum += weight;
    }
    const float log_sum = max + logf(WarpSum(sum));
    if (Lane() == 0 && row.query < row.member.length) log_sums[row.slot] = log_sum;
    const int64_t matrix = int64_t{row.member.sequence} * block.heads.count + row.head;
    for (int column = Lane() * kWide; column < block.keys; column += kSweep) {
      const Chunk<kWide> chunk = row.Weights(scores, column, log_sum);
      weights.Store(row.at + column, chunk);
#pragma unroll
      for (int i = 0; i < kWide; ++i) {
        if (shown == nullptr || !row.Sees(column + i)) continue;
        shown[(matrix * longest + row.query) * longest + block.key + column + i] = chunk[i];
      }
    }
  }
};

/// From the weights' gradient to that of the unscaled scores. It writes the weights again too.
struct SoftmaxGradient {
  ScoreBlock block;
  Floats scores;
  Floats d_weights;
  const float* log_sums;
  Floats weights;
  Floats d_scores;

  __device__ void operator()(int64_t index) const {
    const QueryRow row(block, index);
    const float log_sum = row.query < row.member.length ? log_sums[row.slot] : 0;
    float mean = 0;
    for (int column = Lane() * kWide; column < row.end; column += kSweep) {
      const Chunk<kWide> chunk = row.Weights(scores, column, log_sum);
      const Chunk<kWide> slopes = d_weights.Load<kWide>(row.at + column);
#pragma unroll
      for (int i = 0; i < kWide; ++i) mean += chunk[i] * slopes[i];
    }
    mean = WarpSum(mean);
    for (int column = Lane() * kWide; column < block.keys; column += kSweep) {
      const Chunk<kWide> chunk = row.Weights(scores, column, log_sum);
      Chunk<kWide> slopes = d_weights.Load<kWide>(row.at + column);
#pragma unroll
      for (int i = 0; i < kWide; ++i) slopes[i] = row.scale * chunk[i] * (slopes[i] - mean);
      weights.Store(row.at + column, chunk);
      d_scores.Store(row.at + column, slopes);
    }
  }
};

/// `products` is [heads, queries, sequences, queries + keys], for the offsets from `first` on.
struct OffsetScores {
  ScoreBlock block;
  const float* products;
  Floats biases;
  int64_t first;
  float* scores;

  __device__ void operator()(int64_t row) const {
    const int heads = block.heads.count;
    const int64_t query = row % block.queries;
    const int64_t head = row / block.queries % heads;
    const int64_t sequence = row / block.queries / heads;
    const int64_t line = (head * block.queries + query) * (block.matrices / heads) + sequence;
    for (int key = Lane(); key < block.keys; key += kWarp) {
      const int64_t offset = key + block.queries - 1 - query;
      scores[row * block.keys + key] += products[line * (block.queries + block.keys) + offset] +
                                        biases[(first + offset) * heads + head];
    }
  }
};

}  // namespace treadle::cuda
