// Pruned training: a cheap additive model finds where the occupancy lies, and the joint is computed
// on that band alone.
#pragma once

#include "treadle/loss/bands.h"
#include "treadle/loss/loss.h"

namespace treadle {

struct PrunedResult {
  LossResult simple;  ///< Of the additive model. It always has occupancies.
  LossResult pruned;  ///< Of the joint on the band.
  OwnedBand band;
};

/// The whole pruned step, for any topology with a row per position and steps of single frames.
class TREADLE_API PrunedLoss {
 public:
  /// `options` describe the joint's loss. The additive model gets plain RNN-T or, where every label
  /// consumes a frame, the modified topology (constrained for constrained), so that the band has a
  /// path. Its rows hold the tokens, without TDT's durations.
  explicit PrunedLoss(LossOptions options, int s_range = 5);

  const Loss& simple() const { return simple_; }
  const Loss& pruned() const { return pruned_; }

  /// Throws unless `am` has as many outputs as the joint has tokens.
  void CheckOutputs(int64_t am, int64_t joint) const;

  /// The band for the `occupancies` of simple().
  OwnedBand FindBand(Backend& backend, const TensorView& occupancies,
                     const Transcripts& transcripts) const;

  /// Each result's gradients are those of its own summed loss.
  PrunedResult Evaluate(Backend& backend, const Additive& additive, const Joint& joint,
                        const Transcripts& transcripts, const Wanted& wanted = {}) const;

 private:
  Loss pruned_;
  RangeOptions ranges_;
  Loss simple_;
};

}  // namespace treadle
