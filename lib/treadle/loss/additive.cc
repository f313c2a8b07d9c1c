#include "treadle/loss/additive.h"

#include "treadle/base/check.h"
#include "treadle/kernels/additive_args.h"

namespace treadle {
namespace {

using enum AdditiveStage;

// What both passes start from: the softmaxes and the unigram. Computing them again costs less than
// keeping them would.
class Softmaxes {
 public:
  Softmaxes(const Job& job, const Additive& model)
      : job_(job),
        smoothed_(model.am_only_scale != 0),
        args_{.cells = job.cells(),
              .rules = job.rules(),
              .lm_only_scale = model.lm_only_scale,
              .am_only_scale = model.am_only_scale,
              .batch_unigram = model.batch_unigram && smoothed_} {
    am_ = AddSide(args_.am, model.am, 0);
    lm_ = AddSide(args_.lm, model.lm, smoothed_ ? 1 : 0);
    pairs_ = Scratch({args_.cells.batch, args_.am.rows, args_.lm.stored_rows});
    args_.pairs = pairs_.data;
    Run({kAmSoftmax, kLmSoftmax});
    if (!smoothed_) return;
    args_.unigram_sums = Scratch({args_.cells.batch, model.am.shape[2]}).data;
    Run({kUnigramSums, kUnigram});
  }

  void Score() {
    job_.backend().Gemm(am_, lm_.Transposed(1, 2), pairs_, {});
    Run({kScores});
  }

  void Gradient(const TensorView& upstream, const GradientViews& out) {
    Backend& backend = job_.backend();
    const Cells& cells = args_.cells;
    const Tensor scales = upstream.defined() ? Place(backend, upstream, cells.real) : Tensor{};
    args_.scales = scales.data;
    args_.column_masses = Scratch({cells.batch, cells.positions, cells.slots}).data;
    Run({kCoefficients, kColumnMasses});
    if (out.encoder.defined()) {
      const TensorView result = Workplace(out.encoder, am_.shape);
      args_.am.gradient = result.data;
      backend.Gemm(pairs_, lm_, result, {});
      Run({kAmGradient});
      if (result.data != out.encoder.data) backend.Copy(out.encoder, result);
    }
    if (out.predictor.defined()) {
      const TensorView result = Workplace(out.predictor, lm_.shape);
      args_.lm.gradient = result.data;
      backend.Gemm(pairs_.Transposed(1, 2), am_, result, {});
      if (smoothed_) Run({kUnigramGradient, kShareUnigramGradient});
      Run({kLmGradient});
      if (result.data != out.predictor.data)
        backend.Copy(out.predictor, result.Slice(1, 0, args_.lm.rows));
    }
  }

 private:
  TensorView Scratch(const Shape& shape) {
    return scratch_.emplace_back(Empty(job_.backend(), shape, args_.cells.real));
  }

  // The output itself, if the kernels can work in it.
  TensorView Workplace(const TensorView& out, const Shape& shape) {
    const bool fits = out.shape == shape && out.dtype == args_.cells.real && out.contiguous();
    return fits ? out.Reshaped(shape) : Scratch(shape);
  }

  TensorView AddSide(AdditiveSide& side, const TensorView& logits, int spare_rows) {
    side.logits = {.data = logits.data,
                   .dtype = logits.dtype,
                   .batch_stride = logits.strides[0],
                   .row_stride = logits.strides[1],
                   .unit_stride = logits.strides[2]};
    side.rows = static_cast<int>(logits.shape[1]);
    side.stored_rows = side.rows + spare_rows;
    side.norms = Scratch({logits.shape[0], side.stored_rows}).data;
    const TensorView softmax = Scratch({logits.shape[0], side.stored_rows, logits.shape[2]});
    side.softmax = softmax.data;
    return softmax;
  }

  void Run(std::initializer_list<AdditiveStage> stages) const {
    for (const AdditiveStage stage : stages) job_.kernels().RunAdditive(stage, args_);
  }

  const Job& job_;
  bool smoothed_;  // Whether there is a unigram.
  AdditiveArgs args_;
  std::vector<Tensor> scratch_;
  TensorView am_;
  TensorView lm_;
  TensorView pairs_;
};

}  // namespace

void ScoreAdditive(const Job& job, const Additive& model) { Softmaxes(job, model).Score(); }

void AdditiveGradient(const Job& job, const Additive& model, const TensorView& upstream,
                      const GradientViews& gradients) {
  Require(gradients.encoder.defined() || gradients.predictor.defined(),
          "no gradient fits the simple loss; expected that of am or lm");
  if (gradients.encoder.defined())
    job.CheckTensor("am's gradient", gradients.encoder, model.am.shape, model.am.dtype);
  if (gradients.predictor.defined())
    job.CheckTensor("lm's gradient", gradients.predictor, model.lm.shape, model.lm.dtype);
  if (job.cells().batch > 0) Softmaxes(job, model).Gradient(upstream, gradients);
}

}  // namespace treadle
