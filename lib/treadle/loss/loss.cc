#include "treadle/loss/loss.h"

#include "treadle/base/check.h"
#include "treadle/loss/additive.h"
#include "treadle/loss/explicit_lattices.h"
#include "treadle/loss/grid_lattices.h"
#include "treadle/loss/job.h"
#include "treadle/loss/joint.h"
#include "treadle/schema/graph_order.h"

namespace treadle {
namespace {

void CheckOutputs(const Job& job, const LossOutputs& outputs) {
  const LossShapes shapes = job.shapes();
  job.CheckDense("losses", outputs.losses, shapes.losses, shapes.loss_dtype);
  const auto optional = [&](std::string_view name, const TensorView& view, const Shape& shape,
                            DType dtype) {
    if (view.defined()) job.CheckDense(name, view, shape, dtype);
  };
  optional("saved", outputs.saved, shapes.saved, shapes.score_dtype);
  optional("occupancies", outputs.occupancies, shapes.occupancies, shapes.score_dtype);
  optional("unit_weight_gradient", outputs.unit_weight_gradient,
           {CountArcs(job.transcripts().unit_schemas)}, DType::kFloat64);
  optional("temporal_weight_gradient", outputs.temporal_weight_gradient,
           {CountArcs(job.transcripts().temporal_schemas)}, DType::kFloat64);
}

void RunForward(Job& job, const Model& model, const LossOutputs& outputs) {
  if (job.cells().batch == 0) return;
  const Tensor records = Score(job, model, outputs.saved);
  if (outputs.occupancies.defined())
    job.backend().Zero(outputs.occupancies.data, outputs.occupancies.bytes());
  (job.is_explicit() ? SweepExplicit : SweepGrid)(job, outputs);
}

// The job is planned, and its records hold occupancies.
void RunBackward(const Job& job, const Model& model, const TensorView& upstream,
                 const GradientViews& gradients) {
  if (const auto* additive = std::get_if<Additive>(&model)) {
    return AdditiveGradient(job, *additive, upstream, gradients);
  }
  const Cells& cells = job.cells();
  const Buffer<float> cutoffs(job.backend(), cells.batch);
  if (job.skip_share() == 0 || cells.frame_rows) {  // A frame's one row is not worth skipping.
    job.backend().Zero(cutoffs.get(), cells.batch * sizeof(float));
  } else if (cells.batch > 0) {
    job.kernels().FindCutoffs(cells, job.skip_share(), cutoffs.get());
  }
  const auto* logits = std::get_if<Logits>(&model);
  if (logits == nullptr)
    return JointGradient(job, std::get<Joint>(model), upstream, cutoffs.get(), gradients);
  job.CheckGradient(gradients.logits, logits->values);
  if (gradients.logits.elements() == 0) return;
  const Tensor scales = upstream.defined() ? Place(job.backend(), upstream, cells.real) : Tensor{};
  job.kernels().Gradient({.cells = cells,
                          .rules = job.rules(),
                          .logits = RowsOf(*logits, logits->values),
                          .gradient = RowsOf(*logits, gradients.logits),
                          .scales = scales.data,
                          .cutoffs = cutoffs.get()});
}

void AllocateGradients(const Job& job, const Model& model, bool in_place, LossResult& result) {
  const auto like = [&](const TensorView& input) {
    return input.defined() ? Empty(job.backend(), input.shape, input.dtype) : Tensor{};
  };
  if (const auto* logits = std::get_if<Logits>(&model)) {
    result.logits_gradient = in_place ? Tensor{logits->values} : like(logits->values);
  } else if (const auto* additive = std::get_if<Additive>(&model)) {
    result.encoder_gradient = like(additive->am);
    result.predictor_gradient = like(additive->lm);
  } else {
    const auto& joint = std::get<Joint>(model);
    result.encoder_gradient = like(joint.encoder);
    result.predictor_gradient = like(joint.predictor);
    result.weight_gradient = like(joint.weight);
    result.bias_gradient = like(joint.bias);
  }
  const auto per_arc = [&](std::span<const Graph> graphs) {
    return graphs.empty() ? Tensor{} : Empty(job.backend(), {CountArcs(graphs)}, DType::kFloat64);
  };
  result.unit_weight_gradient = per_arc(job.transcripts().unit_schemas);
  result.temporal_weight_gradient = per_arc(job.transcripts().temporal_schemas);
}

}  // namespace

Loss::Loss(LossOptions options)
    : options_(std::move(options)),
      topology_(MakeTopology(options_)),
      schedule_(std::make_shared<Schedule>(MakeSchedule(topology_))) {
  Require<OptionError>(options_.blank.has_value(),
                       "blank is required: 0 if it is the first token, -1 if it is the last");
}

LossShapes Loss::Shapes(Backend& backend, const Model& model,
                        const Transcripts& transcripts) const {
  return Job(*this, backend, model, transcripts).shapes();
}

LossResult Loss::Evaluate(Backend& backend, const Model& model, const Transcripts& transcripts,
                          const Wanted& wanted) const {
  Job job(*this, backend, model, transcripts);
  const LossShapes shapes = job.shapes();
  LossResult result;
  result.losses = Empty(backend, shapes.losses, shapes.loss_dtype);
  if (wanted.occupancies)
    result.occupancies = Empty(backend, shapes.occupancies, shapes.score_dtype);
  if (wanted.gradients) AllocateGradients(job, model, wanted.in_place, result);
  const Tensor saved =
      wanted.gradients ? Empty(backend, shapes.saved, shapes.score_dtype) : Tensor{};
  RunForward(job, model,
             {result.losses, saved, result.occupancies, result.unit_weight_gradient,
              result.temporal_weight_gradient});
  if (wanted.gradients) {
    RunBackward(job, model, {},
                {result.logits_gradient, result.encoder_gradient, result.predictor_gradient,
                 result.weight_gradient, result.bias_gradient});
  }
  return result;
}

void Loss::Forward(Backend& backend, const Model& model, const Transcripts& transcripts,
                   const LossOutputs& outputs) const {
  Job job(*this, backend, model, transcripts);
  CheckOutputs(job, outputs);
  // The caller sees `saved`, so its padding must not hold what the memory held before.
  if (outputs.saved.defined()) backend.Zero(outputs.saved.data, outputs.saved.bytes());
  RunForward(job, model, outputs);
}

void Loss::Backward(Backend& backend, const Model& model, const Transcripts& transcripts,
                    const TensorView& saved, const TensorView& upstream,
                    const GradientViews& gradients) const {
  Job job(*this, backend, model, transcripts);
  const LossShapes shapes = job.shapes();
  job.CheckDense("saved", saved, shapes.saved, shapes.score_dtype);
  if (upstream.defined() && (upstream.shape != shapes.losses || !IsFloat(upstream.dtype))) {
    Fail("the upstream gradient is {} {}; expected floating point {}", NameOf(upstream.dtype),
         ToString(upstream.shape), ToString(shapes.losses));
  }
  if (job.cells().batch > 0) job.Plan(saved.data);
  RunBackward(job, model, upstream, gradients);
}

std::vector<Alignment> Loss::Align(Backend& backend, const Model& model,
                                   const Transcripts& transcripts) const {
  Job job(*this, backend, model, transcripts);
  if (job.cells().batch == 0) return {};
  const Tensor records = Score(job, model);
  return (job.is_explicit() ? AlignExplicit : AlignGrid)(job);
}

}  // namespace treadle
