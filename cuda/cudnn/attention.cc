// cuDNN's flash attention. The forward pass is one operation. The backward pass is a graph of the
// textbook steps, which cuDNN recognises and fuses only in this exact form.
#include <algorithm>
#include <map>

#include "cuda/cudnn/graph.h"
#include "cuda/fused_attention.h"
#include "cuda/nn_groups.h"

namespace treadle::cuda {
namespace cudnn {
namespace {

// A kernel is compiled for each shape, so lengths are rounded up to few values.
constexpr int kLengthMultiple = 128;

struct Sizes {
  int64_t batch;
  int64_t heads;
  int64_t length;
  int64_t key_width;
  int64_t value_width;
  auto operator<=>(const Sizes&) const = default;  // NOLINT(modernize-use-nullptr): its "< 0".

  // As SequenceGroup lays heads out.
  Layout Padded(int64_t width) const {
    return {CUDNN_DATA_BFLOAT16,
            {batch, heads, length, width},
            {heads * width, width, batch * heads * width, 1}};
  }
  Layout Dense(int64_t width, cudnnDataType_t type = CUDNN_DATA_FLOAT) const {
    return {type, {batch, heads, length, width}};
  }
  Layout Lengths() const { return {CUDNN_DATA_INT32, {batch, 1, 1, 1}}; }
};

// Its arguments: queries, keys, values, outputs, log-sums, the lengths twice, and the scale.
Graph ForwardGraph(const Sizes& sizes) {
  Graph graph;
  Descriptor operation(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
  for (const auto& [name, layout] :
       {std::pair(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, sizes.Padded(sizes.key_width)),
        {CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, sizes.Padded(sizes.key_width)},
        {CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, sizes.Padded(sizes.value_width)},
        {CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, sizes.Padded(sizes.value_width)},
        {CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC, sizes.Dense(1)},
        {CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_QDESC, sizes.Lengths()},
        {CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC, sizes.Lengths()}}) {
    operation.Set(name, graph.Argument(layout).descriptor);
  }
  operation.Set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, graph.HostFloat().descriptor);
  graph.Add(operation.Finish());
  return graph;
}

// `x` where both the query and the key are within their sequence, and `fill` elsewhere.
Node Masked(Graph& graph, const Node& x, const Node& queries, const Node& keys, const Node& fill) {
  const auto grid = [&](cudnnDataType_t type) { return graph.Temporary({type, x.layout.shape}); };
  const Node row = graph.Pointwise(CUDNN_POINTWISE_GEN_INDEX, {x}, grid(CUDNN_DATA_INT32), 2);
  const Node column = graph.Pointwise(CUDNN_POINTWISE_GEN_INDEX, {x}, grid(CUDNN_DATA_INT32), 3);
  const auto test = [&](cudnnPointwiseMode_t mode, const std::vector<Node>& inputs) {
    return graph.Pointwise(mode, inputs, grid(CUDNN_DATA_BOOLEAN));
  };
  const Node inside = test(
      CUDNN_POINTWISE_LOGICAL_AND,
      {test(CUDNN_POINTWISE_CMP_LT, {row, queries}), test(CUDNN_POINTWISE_CMP_LT, {column, keys})});
  return graph.Pointwise(CUDNN_POINTWISE_BINARY_SELECT, {x, fill, inside}, grid(CUDNN_DATA_FLOAT));
}

// Its arguments: those of the forward graph, 1, log zero, the gradients of the outputs, queries,
// keys and values, and float32 scratch for each query's row sum and for its gradient.
Graph BackwardGraph(const Sizes& sizes) {
  Graph graph;
  const Layout narrow = sizes.Padded(sizes.key_width);
  const Layout wide = sizes.Padded(sizes.value_width);
  const Node q = graph.Argument(narrow);
  const Node k = graph.Argument(narrow.Transposed());
  const Node v = graph.Argument(wide.Transposed());
  const Node out = graph.Argument(wide);
  const Node log_sums = graph.Argument(sizes.Dense(1));
  const Node queries = graph.Argument(sizes.Lengths());
  const Node keys = graph.Argument(sizes.Lengths());
  const Node scale = graph.HostFloat();
  const Node one = graph.HostFloat();
  const Node log_zero = graph.HostFloat();
  const Node d_out = graph.Argument(wide);
  const Node d_q = graph.Argument(narrow);
  const Node d_k = graph.Argument(narrow);
  const Node d_v = graph.Argument(wide);
  const Node means = graph.Argument(sizes.Dense(1));
  const Node d_q_sums = graph.Argument(sizes.Dense(sizes.key_width));

  const auto grid = [&] { return graph.Temporary(sizes.Dense(sizes.length)); };
  const auto each = [&](cudnnPointwiseMode_t mode, const std::vector<Node>& inputs) {
    return graph.Pointwise(mode, inputs, grid());
  };
  const auto transposed = [&](const Node& x) {
    return graph.Reshape(x, graph.Temporary(sizes.Dense(sizes.length, narrow.type).Transposed()));
  };
  const Node terms = graph.Pointwise(CUDNN_POINTWISE_MUL, {d_out, out},
                                     graph.Temporary(sizes.Dense(sizes.value_width)));
  graph.Pointwise(CUDNN_POINTWISE_MUL, {graph.Sum(terms, graph.Temporary(sizes.Dense(1))), one},
                  means);

  Node x = each(CUDNN_POINTWISE_MUL, {graph.Multiply(q, k, grid(), {&queries, &keys}), scale});
  x = each(CUDNN_POINTWISE_SUB, {Masked(graph, x, queries, keys, log_zero), log_sums});
  const Node weights = each(CUDNN_POINTWISE_EXP, {x});
  graph.Multiply(transposed(weights), d_out, d_v, {&keys, nullptr, &queries});

  x = each(CUDNN_POINTWISE_SUB, {graph.Multiply(d_out, v, grid(), {&queries, &keys}), means});
  const Node d_scores = each(CUDNN_POINTWISE_MUL, {each(CUDNN_POINTWISE_MUL, {x, weights}), scale});
  graph.Multiply(transposed(d_scores), q, d_k, {&keys, nullptr, &queries});
  x = graph.Reshape(k, graph.Temporary({CUDNN_DATA_FLOAT, narrow.shape, narrow.strides}));
  graph.Pointwise(CUDNN_POINTWISE_IDENTITY,
                  {graph.Multiply(d_scores, x, d_q_sums, {&queries, nullptr, &keys})}, d_q);
  return graph;
}

// The whole batch as one group. cuDNN skips its padding.
struct PaddedBatch {
  PaddedBatch(const Stream& stream, const AttentionArgs& args, const std::vector<Member>& members)
      : group(stream, args.heads.count, members, kLengthMultiple),
        in(PaddedHeads::Pad(group, args)),
        sizes{group.size(), args.heads.count, group.length(), args.heads.key_width,
              args.heads.value_width},
        log_sums(ViewOf(args.log_sums, {args.qkv.shape[0], args.heads.count}, args.qkv.device)) {
    std::vector<int32_t> host(members.size());
    std::ranges::transform(members, host.begin(), &Member::length);
    lengths = Buffer<int32_t>(stream.backend(), host);
  }

  SequenceGroup group;
  PaddedHeads in;
  Sizes sizes;
  TensorView log_sums;  // Packed.
  Buffer<int32_t> lengths;
};

class Attention final : public FusedAttention {
 public:
  explicit Attention(const Stream& stream) : stream_(stream), handle_(OpenHandle(stream)) {}

  void Attend(const AttentionArgs& args) override {
    const PaddedBatch batch(stream_, args, MembersOf(args.offsets));
    const Tensor out = batch.group.Empty(args.heads.value_width, args.out.dtype);
    const Tensor log_sums = batch.group.Empty(1, DType::kFloat32);
    const Tensor dense = Empty(stream_.backend(), log_sums.shape, DType::kFloat32);
    Run(forward_, ForwardGraph, batch,
        {out.data, dense.data, batch.lengths.get(), batch.lengths.get(), &args.heads.scale});
    batch.group.Unpad(out, args.out, 0);
    stream_.backend().Copy(log_sums, dense);
    batch.group.Unpad(log_sums, batch.log_sums, 0);
  }

  void AttendGradient(const AttentionArgs& args, const TensorView& upstream,
                      const TensorView& qkv_gradient) override {
    static constexpr std::array kConstants = {1.0F, static_cast<float>(kLogZero)};
    const PaddedBatch batch(stream_, args, MembersOf(args.offsets));
    const Tensor out = batch.group.Pad(args.out, 0, args.heads.value_width);
    const Tensor d_out = batch.group.Pad(upstream, 0, args.heads.value_width);
    const Tensor log_sums = CopyTo(stream_.backend(), batch.group.Pad(batch.log_sums, 0, 1));
    const auto d = PaddedHeads::Empty(batch.group, args.heads, args.qkv.dtype);
    const Tensor means = Empty(stream_.backend(), log_sums.shape, DType::kFloat32);
    const Tensor sums = Empty(stream_.backend(), d.queries.shape, DType::kFloat32);
    Run(backward_, BackwardGraph, batch,
        {out.data, log_sums.data, batch.lengths.get(), batch.lengths.get(), &args.heads.scale,
         kConstants.data(), &kConstants[1], d_out.data, d.queries.data, d.keys.data, d.values.data,
         means.data, sums.data});
    d.Unpad(batch.group, args.heads, qkv_gradient);
  }

 private:
  // `rest` is the arguments after the queries, keys and values.
  void Run(std::map<Sizes, Graph>& compiled, Graph (*describe)(const Sizes&),
           const PaddedBatch& batch, std::vector<const void*> rest) {
    const DeviceGuard guard(stream_.gpu().index);
    if (!compiled.contains(batch.sizes)) {
      Graph graph = describe(batch.sizes);
      graph.Compile(handle_);
      compiled.emplace(batch.sizes, std::move(graph));
    }
    rest.insert(rest.begin(), {batch.in.queries.data, batch.in.keys.data, batch.in.values.data});
    compiled.at(batch.sizes).Run(stream_, handle_, rest);
  }

  const Stream& stream_;
  Handle handle_;
  std::map<Sizes, Graph> forward_;
  std::map<Sizes, Graph> backward_;
};

}  // namespace
}  // namespace cudnn

std::unique_ptr<FusedAttention> OpenCudnnAttention(const Stream& stream) {
  const DeviceGuard guard(stream.gpu().index);
  return std::make_unique<cudnn::Attention>(stream);
}

}  // namespace treadle::cuda
