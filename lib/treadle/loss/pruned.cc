#include "treadle/loss/pruned.h"

#include <algorithm>

#include "treadle/base/check.h"

namespace treadle {
namespace {

bool LabelsConsumeFrames(const Topology& topology) {
  return std::none_of(topology.steps.begin(), topology.steps.end(),
                      [](const Step& step) { return step.emits() && step.frames == 0; });
}

// Whether it can follow any path of the simple loss.
bool HasSingleSteps(const Topology& topology) {
  return std::ranges::any_of(
             topology.steps,
             [](const Step& step) { return step.advance == 0 && step.frames == 1; }) &&
         std::ranges::any_of(topology.steps, [](const Step& step) {
           return step.advance > 0 && (step.frames == 0 || step.frames == 1);
         });
}

LossOptions SimpleOptions(const Loss& pruned, bool one_label_per_frame) {
  const LossOptions& options = pruned.options();
  const char* slow = pruned.topology() == Constrained() ? "constrained" : "modified";
  return {.blank = options.blank,
          .topology = one_label_per_frame ? slow : "rnnt",
          .fastemit_lambda = options.fastemit_lambda,
          .delay_penalty = options.delay_penalty,
          .zero_infinity = options.zero_infinity,
          .double_scores = options.double_scores,
          .scratch_budget = options.scratch_budget};
}

}  // namespace

PrunedLoss::PrunedLoss(LossOptions options, int s_range)
    : pruned_(std::move(options)),
      ranges_{.s_range = s_range, .one_label_per_frame = LabelsConsumeFrames(pruned_.topology())},
      simple_(SimpleOptions(pruned_, ranges_.one_label_per_frame)) {
  Require<OptionError>(s_range >= 2, "s_range is {}; expected 2 or more", s_range);
  Require<OptionError>(!pruned_.topology().frame_rows,
                       "a topology with one row per frame has no rows to prune");
  Require<OptionError>(
      HasSingleSteps(pruned_.topology()),
      "the pruned step needs a topology that can pass one frame without a label, and a "
      "label in at most one frame, or the band may hold no path; with tdt, add the duration 1");
}

void PrunedLoss::CheckOutputs(int64_t am, int64_t joint) const {
  const int64_t tokens = joint - pruned_.topology().durations;
  Require(am == tokens, "am and lm have {} outputs, but the joint has {} tokens", am, tokens);
}

OwnedBand PrunedLoss::FindBand(Backend& backend, const TensorView& occupancies,
                               const Transcripts& transcripts) const {
  const Shape& shape = occupancies.shape;
  Require(shape.rank() == 4 && shape[3] == 2,
          "the occupancies have the shape {}; expected [B, T, U + 1, 2]", ToString(shape));
  return PruneRanges(backend, occupancies.Select(3, 1), occupancies.Select(3, 0), transcripts,
                     ranges_);
}

PrunedResult PrunedLoss::Evaluate(Backend& backend, const Additive& additive, const Joint& joint,
                                  const Transcripts& transcripts, const Wanted& wanted) const {
  Require(!transcripts.band.begin.defined() && transcripts.unit_schemas.empty(),
          "the pruned step chooses its own band, and takes no schemas");
  CheckOutputs(CountOutputs(additive), CountOutputs(joint));
  PrunedResult result;
  result.simple = simple_.Evaluate(backend, additive, transcripts,
                                   {.gradients = wanted.gradients, .occupancies = true});
  result.band = FindBand(backend, result.simple.occupancies, transcripts);
  Transcripts banded = transcripts;
  banded.band = result.band.view();
  result.pruned = pruned_.Evaluate(backend, joint, banded, wanted);
  return result;
}

}  // namespace treadle
