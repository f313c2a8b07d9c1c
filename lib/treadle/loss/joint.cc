#include "treadle/loss/joint.h"

#include <array>

#include "treadle/base/check.h"
#include "treadle/loss/joint_tiles.h"

namespace treadle {
namespace {

// A row-major tensor of ones.
Tensor Ones(Backend& backend, const Shape& shape, DType dtype) {
  static constexpr float kOne = 1;
  const Tensor one = CopyTo(backend, ViewOf(&kOne, {1}));
  TensorView repeated = one;
  repeated.shape = shape;
  repeated.strides = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) repeated.strides[axis] = 0;
  return CopyTo(backend, repeated, dtype);
}

class JointBackward {
 public:
  JointBackward(const Job& job, const Joint& joint, const TensorView& upstream,
                const float* cutoffs, const GradientViews& out)
      : job_(job),
        backend_(job.backend()),
        kernels_(job.kernels().joint()),
        joint_(joint),
        cutoffs_(cutoffs),
        out_(out),
        tiles_(job, joint, cutoffs),
        tiling_(tiles_.tiling()),
        common_(backend_, 1) {
    const Cells& cells = job.cells();
    scales_ = upstream.defined() ? CopyTo(backend_, upstream, cells.real)
                                 : Ones(backend_, {cells.batch}, cells.real);
    kernels_.SplitScales(scales_, common_.get());
    // Where the dtypes allow, a tile's gradient overwrites the tile.
    if (tiling_.product != tiling_.logits) {
      logits_gradient_ = tiles_.Matrix(tiles_.capacity(), joint.weight.shape[0], tiling_.product);
      hidden_gradient_ = tiles_.Matrix(tiles_.capacity(), joint.weight.shape[1], tiling_.logits);
    }
    if (ReachesInputs()) weight_ = tiles_.Weight();
    if (out.weight.defined())
      weight_sums_ = Zeros(backend_, {tiles_.outputs(), joint.weight.shape[1]}, tiling_.sums);
    if (out.bias.defined()) {
      bias_sums_ = Zeros(backend_, {tiles_.outputs()}, tiling_.sums);
      ones_ = Ones(backend_, {1, tiles_.capacity()}, tiling_.product);
    }
  }

  void Run() {
    for (const Span group : tiles_.Groups()) {
      const auto part = [&](const TensorView& whole) {
        return whole.defined() ? whole.Slice(0, group.begin, group.end) : whole;
      };
      const auto sums = [&](const TensorView& input) {
        return ReachesInputs() ? Zeros(backend_, part(input).shape, tiling_.sums) : Tensor{};
      };
      const std::array input_sums = {sums(joint_.encoder), sums(joint_.predictor)};
      tiles_.ForEach(group, [&](const auto&... tile) { AddTile(tile..., input_sums); });
      Finish(part(out_.encoder), input_sums[0]);
      Finish(part(out_.predictor), input_sums[1]);
    }
    Finish(out_.weight, weight_sums_);
    Finish(out_.bias, bias_sums_);
  }

 private:
  bool ReachesInputs() const { return out_.encoder.defined() || out_.predictor.defined(); }

  void AddTile(const HiddenInputs& inputs, const TensorView& hidden, const TensorView& logits,
               const std::array<Tensor, 2>& input_sums) {
    const auto tile_of = [&](const Tensor& own, const TensorView& shared) {
      return own.defined() ? own.Slice(0, 0, inputs.count) : shared;
    };
    const TensorView gradient = tile_of(logits_gradient_, logits);
    job_.kernels().Gradient({.cells = job_.cells(),
                             .rules = job_.rules(),
                             .logits = tiles_.RowsOf(logits),
                             .gradient = tiles_.RowsOf(gradient),
                             .scales = scales_.data,
                             .cutoffs = cutoffs_});
    if (out_.weight.defined())
      backend_.Gemm(gradient.Transposed(), hidden, weight_sums_, {.accumulate = true});
    if (out_.bias.defined()) {
      backend_.Gemm(ones_.Slice(1, 0, inputs.count), gradient,
                    bias_sums_.Reshaped({1, bias_sums_.elements()}), {.accumulate = true});
    }
    if (!ReachesInputs()) return;
    const TensorView hidden_gradient = tile_of(hidden_gradient_, hidden);
    backend_.Gemm(gradient, weight_, hidden_gradient, {});
    kernels_.HiddenGradient(inputs, hidden_gradient, input_sums[0].data, input_sums[1].data);
  }

  // The upstream gradient's size comes back in before the one rounding to the output's dtype.
  void Finish(const TensorView& out, const TensorView& sums) {
    if (!out.defined()) return;
    kernels_.Rescale(sums, common_.get());
    backend_.Copy(out, sums.Slice(0, 0, out.shape[0]));
  }

  const Job& job_;
  Backend& backend_;
  JointKernels& kernels_;
  const Joint& joint_;
  const float* cutoffs_;
  const GradientViews& out_;
  JointTiles tiles_;
  JointTiling tiling_;
  Buffer<double> common_;
  Tensor scales_;
  Tensor logits_gradient_;
  Tensor hidden_gradient_;
  Tensor weight_;
  Tensor weight_sums_;
  Tensor bias_sums_;
  Tensor ones_;
};

}  // namespace

void ScoreJoint(const Job& job, const Joint& joint) {
  JointTiles tiles(job, joint, nullptr);
  for (const Span group : tiles.Groups()) tiles.Score(group);
}

void JointGradient(const Job& job, const Joint& joint, const TensorView& upstream,
                   const float* cutoffs, const GradientViews& gradients) {
  const auto check = [&](std::string_view name, const TensorView& gradient,
                         const TensorView& input) {
    if (!gradient.defined()) return;
    job.CheckTensor(name, gradient, input.shape, input.dtype);
    if (job.cells().batch == 0)
      job.backend().Copy(gradient, Zeros(job.backend(), input.shape, input.dtype));
  };
  Require(gradients.encoder.defined() || gradients.predictor.defined() ||
              gradients.weight.defined() || gradients.bias.defined(),
          "no gradient fits the joint; expected that of its encoder, predictor, weight or bias");
  check("the encoder's gradient", gradients.encoder, joint.encoder);
  check("the predictor's gradient", gradients.predictor, joint.predictor);
  check("the weight's gradient", gradients.weight, joint.weight);
  check("the bias's gradient", gradients.bias, joint.bias);
  if (job.cells().batch > 0) JointBackward(job, joint, upstream, cutoffs, gradients).Run();
}

}  // namespace treadle
