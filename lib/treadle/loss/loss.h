// Transducer losses, their gradients and alignments, from logits or through the fused joint.
#pragma once

#include <memory>
#include <vector>

#include "treadle/backend/tensor.h"
#include "treadle/loss/alignment.h"
#include "treadle/loss/batch.h"
#include "treadle/loss/options.h"

namespace treadle {

struct Schedule;

/// The shapes and dtypes of what Loss::Forward() writes. W is U + 1, or the band's width.
struct LossShapes {
  DType loss_dtype;   ///< float64 for float64 input, otherwise float32.
  DType score_dtype;  ///< Of `saved` and `occupancies`: float64 also with `double_scores`.
  Shape losses;       ///< [B]
  Shape saved;        ///< [B, T, W, a few]. The last extent depends only on options and schemas.
  Shape occupancies;  ///< [B, T, W, the topology's steps]
};

/// Row-major tensors on the backend's device. All but `losses` are optional.
struct LossOutputs {
  TensorView losses;
  /// All that Backward() needs besides the inputs. Leave it out if none follows.
  TensorView saved{};
  /// The probability that a path leaves each cell by each step. It is also minus the loss's
  /// derivative by that arc's weight.
  TensorView occupancies{};
  /// With the caller's own schemas: float64 [arcs of all B schemas], the derivative of each
  /// utterance's loss by the weights of its own arcs.
  TensorView unit_weight_gradient{};
  TensorView temporal_weight_gradient{};
};

/// Where Backward() writes. Each has the shape and dtype of its input, and any strides.
struct GradientViews {
  TensorView logits{};  ///< It may be the logits themselves.
  /// These four are optional. An Additive model's am and lm are the first two.
  TensorView encoder{};
  TensorView predictor{};
  TensorView weight{};
  TensorView bias{};
};

/// The result of Loss::Evaluate(). Tensors that were not asked for, or do not apply, are undefined.
struct LossResult {
  Tensor losses;
  Tensor occupancies;
  /// Gradients of the sum of the losses.
  Tensor logits_gradient;
  Tensor encoder_gradient;
  Tensor predictor_gradient;
  Tensor weight_gradient;
  Tensor bias_gradient;
  Tensor unit_weight_gradient;
  Tensor temporal_weight_gradient;
};

struct Wanted {
  bool gradients = false;
  bool occupancies = false;
  /// Overwrite the logits with their gradient; `logits_gradient` views them. Other models ignore
  /// it.
  bool in_place = false;
};

/// A loss with its options checked and its topology scheduled. It keeps nothing between calls, so
/// threads may share it, and any number of forward passes may come before a backward pass.
///
/// An utterance with no path has the loss +inf and a zero gradient. Bad lengths and labels throw
/// InvalidArgument at once if they are in host memory. If they are on a GPU, the utterance gets a
/// NaN loss and a zero gradient, and a later call or Backend::Synchronize() throws.
class TREADLE_API Loss {
 public:
  explicit Loss(LossOptions options);

  const LossOptions& options() const { return options_; }
  const Topology& topology() const { return topology_; }
  const Schedule& schedule() const { return *schedule_; }

  /// Allocates the results, and runs both passes if gradients are wanted.
  LossResult Evaluate(Backend& backend, const Model& model, const Transcripts& transcripts,
                      const Wanted& wanted = {}) const;

  /// It reads no tensor's elements, except the lengths of packed logits without `max_frames`.
  LossShapes Shapes(Backend& backend, const Model& model, const Transcripts& transcripts) const;

  void Forward(Backend& backend, const Model& model, const Transcripts& transcripts,
               const LossOutputs& outputs) const;

  /// `upstream` is the gradient that reaches each loss: [B], of any floating-point dtype and
  /// stride. Left out, it is 1.
  void Backward(Backend& backend, const Model& model, const Transcripts& transcripts,
                const TensorView& saved, const TensorView& upstream,
                const GradientViews& gradients) const;

  /// Each utterance's best path. It waits for the device.
  std::vector<Alignment> Align(Backend& backend, const Model& model,
                               const Transcripts& transcripts) const;

 private:
  LossOptions options_;
  Topology topology_;
  std::shared_ptr<const Schedule> schedule_;
};

}  // namespace treadle
