// Attention composed from cuBLASLt's batched products and a softmax. Scores exist for one block of
// queries at a time, and the backward pass recomputes them from the saved log-sums.
#include "cuda/cuda_nn.h"
#include "cuda/gemm.h"
#include "cuda/nn_softmax.cuh"
#include "treadle/base/error.h"

namespace treadle::cuda {
namespace {

constexpr int64_t kMaxScores = int64_t{1} << 25;  // Held at once: 128 MiB.
constexpr int64_t kFewScores = int64_t{1} << 22;  // Below this, launches cost more than padding.
constexpr int64_t kMaxMatrices = kMaxBlocksY;     // In one batched product.

// The sequences share the offsets' keys, so this is one product for each head.
void AddOffsetScores(const Stream& stream, const AttentionArgs& args, const ScoreBlock& block,
                     const TensorView& queries, const TensorView& scores) {
  const int64_t heads = block.heads.count;
  const int64_t width = block.heads.key_width;
  const int64_t lines = block.rows() / heads;
  const int64_t offsets = block.queries + block.keys;
  const int64_t first = args.offset_keys.shape[0] / 2 + block.key - block.query - block.queries;
  const TensorView keys = args.offset_keys.Slice(0, first, first + offsets);
  const Tensor products = Empty(stream.backend(), {heads, lines, offsets}, DType::kFloat32);
  Gemm(stream, block.Queries(queries).Transposed().Reshaped({lines, heads, width}).Transposed(),
       keys.Reshaped({offsets, heads, width}).Transposed().Transposed(1, 2), products, {});
  ForEachRow(
      stream, block.rows(),
      OffsetScores{block, products.as<float>(), args.offset_biases, first, scores.as<float>()});
}

// A sequence joins the group of longer ones while that costs little padding.
std::vector<SequenceGroup> GroupsOf(const Stream& stream, const AttentionArgs& args) {
  const std::vector<Member> members = MembersOf(args.offsets);
  std::vector<SequenceGroup> groups;
  for (size_t first = 0, end = 1; first < members.size(); first = end++) {
    const int64_t longest = members[first].length;
    for (; end < members.size(); ++end) {
      const auto matrices = static_cast<int64_t>(end + 1 - first) * args.heads.count;
      const int64_t allowed =
          int64_t{4} * members[end].length >= 3 * longest ? kMaxScores : kFewScores;
      if (matrices > kMaxMatrices || longest * longest > allowed / matrices) break;
    }
    groups.emplace_back(stream, args.heads.count, std::span(members).subspan(first, end - first),
                        kWide);
  }
  return groups;
}

std::vector<ScoreBlock> BlocksOf(const SequenceGroup& group, const nn::Heads& heads) {
  constexpr int64_t kFewQueries = 256;
  const int matrices = group.size() * heads.count;
  const int length = group.length();
  // Under a window, more queries than it is wide would mostly score keys that they cannot see.
  const int64_t reach = int64_t{heads.left} + heads.right;
  const int64_t most = std::max(reach, kFewQueries);
  const int64_t fitting = kMaxScores / matrices / std::min<int64_t>(length, most + reach);
  const int step = CeilDiv(static_cast<int>(std::clamp<int64_t>(fitting, 1, most)), kWide) * kWide;
  std::vector<ScoreBlock> blocks;
  for (int query = 0; query < length; query += step) {
    const int queries = std::min(step, length - query);
    const int key = heads.FirstKey(query) / kWide * kWide;
    const int end = CeilDiv(heads.EndOfKeys(query + queries - 1, length), kWide) * kWide;
    blocks.push_back({heads, group.members(), matrices, query, queries, key, end - key});
  }
  return blocks;
}

// Float32 [matrices, queries, keys]: the products of each row of `left` with each of `right`.
Tensor Pairs(const Stream& stream, const ScoreBlock& block, const TensorView& left,
             const TensorView& right) {
  Tensor products = Empty(stream.backend(), block.shape(), DType::kFloat32);
  Gemm(stream, block.Queries(left), block.Keys(right).Transposed(1, 2), products, {});
  return products;
}

}  // namespace

FusedAttention* CudaNn::Fused(const AttentionArgs& args) {
  const nn::Heads& heads = args.heads;
  const auto fits = [](int width) { return width % 8 == 0 && width <= 128; };
  if (!args.cudnn || args.qkv.dtype != DType::kBFloat16 || args.qkv.shape[0] == 0 ||
      !fits(heads.key_width) || !fits(heads.value_width) || !(heads.scale > 0) ||
      nn::Window{heads.left, heads.right} != nn::Window{}) {
    return nullptr;
  }
#ifdef TREADLE_CUDNN_LIBRARY
  if (!fused_) fused_ = OpenCudnnAttention(stream_);
#endif
  if (!fused_) throw Error("cudnn is set, but treadle was built without cuDNN 9.15 or later");
  return fused_.get();
}

void CudaNn::Attend(const AttentionArgs& args, const TensorView& weights) {
  if (FusedAttention* fused = Fused(args)) return fused->Attend(args);
  const DType dtype = args.qkv.dtype;
  for (const SequenceGroup& group : GroupsOf(stream_, args)) {
    const PaddedHeads in = PaddedHeads::Pad(group, args);
    const Tensor out = group.Empty(args.heads.value_width, dtype);
    for (const ScoreBlock& block : BlocksOf(group, args.heads)) {
      const Tensor scores = Pairs(stream_, block, in.queries, in.keys);
      if (args.offset_keys.defined()) AddOffsetScores(stream_, args, block, in.queries, scores);
      const Tensor rounded = Empty(block.shape(), dtype);
      ForEachRow(
          stream_, block.rows(),
          Softmax{block, scores, rounded, args.log_sums, weights.as<float>(), weights.shape[2]});
      Gemm(stream_, rounded, block.Keys(in.values), block.Queries(out), {});
    }
    group.Unpad(out, args.out, 0);
  }
}

void CudaNn::AttendGradient(const AttentionArgs& args, const TensorView& upstream,
                            const TensorView& qkv_gradient) {
  // cuDNN sums the queries' gradient in no fixed order.
  FusedAttention* fused = stream_.backend().options().deterministic ? nullptr : Fused(args);
  if (fused != nullptr) return fused->AttendGradient(args, upstream, qkv_gradient);
  const DType dtype = args.qkv.dtype;
  for (const SequenceGroup& group : GroupsOf(stream_, args)) {
    const PaddedHeads in = PaddedHeads::Pad(group, args);
    const Tensor d_out = group.Pad(upstream, 0, args.heads.value_width);
    const std::vector<ScoreBlock> blocks = BlocksOf(group, args.heads);
    // Several blocks add to one key's gradient, which then needs float32.
    const GemmOptions sum = {.accumulate = blocks.size() > 1};
    const auto d = PaddedHeads::Empty(group, args.heads, sum.accumulate ? DType::kFloat32 : dtype);
    if (sum.accumulate) {
      stream_.backend().Zero(d.keys.data, d.keys.bytes());
      stream_.backend().Zero(d.values.data, d.values.bytes());
    }
    for (const ScoreBlock& block : blocks) {
      const Tensor scores = Pairs(stream_, block, in.queries, in.keys);
      const Tensor d_weights = Pairs(stream_, block, d_out, in.values);
      const Tensor weights = Empty(block.shape(), dtype);
      const Tensor d_scores = Empty(block.shape(), dtype);
      ForEachRow(stream_, block.rows(),
                 SoftmaxGradient{block, scores, d_weights, args.log_sums, weights, d_scores});
      Gemm(stream_, weights.Transposed(1, 2), block.Queries(d_out), block.Keys(d.values), sum);
      Gemm(stream_, d_scores.Transposed(1, 2), block.Queries(in.queries), block.Keys(d.keys), sum);
      Gemm(stream_, d_scores, block.Keys(in.keys), block.Queries(d.queries), {});
    }
    d.Unpad(group, args.heads, qkv_gradient);
  }
}

}  // namespace treadle::cuda
