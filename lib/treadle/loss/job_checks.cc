// Checking the shapes, dtypes and devices of a job's tensors, and finding its extents from them.
#include <algorithm>

#include "treadle/base/check.h"
#include "treadle/loss/job.h"

namespace treadle {

// Levels, columns and rows per frame are counted in 32 bits.
int Job::Checked(std::string_view what, int64_t extent) {
  constexpr int64_t kLimit = int64_t{1} << 24;
  Require(extent <= kLimit, "the batch has {} {}; the limit is {}", extent, what, kLimit);
  return static_cast<int>(extent);
}

void Job::CheckFloat(std::string_view name, const TensorView& view) const {
  Require(view.defined(), "{} is missing", name);
  Require(IsFloat(view.dtype), "{} is {}; expected floating point", name, NameOf(view.dtype));
  CheckTensor(name, view, view.shape, view.dtype);
}

void Job::CheckTensor(std::string_view name, const TensorView& view, const Shape& shape,
                      DType dtype) const {
  if (view.shape != shape || view.dtype != dtype) {
    Fail("{} is {} {}; expected {} {}", name, NameOf(view.dtype), ToString(view.shape),
         NameOf(dtype), ToString(shape));
  }
  if (view.device != backend_.device()) {
    Fail("{} is on {}; expected {}", name, ToString(view.device), ToString(backend_.device()));
  }
  Require(view.elements() == 0 || view.data != nullptr, "{} has no data", name);
}

void Job::CheckDense(std::string_view name, const TensorView& view, const Shape& shape,
                     DType dtype) const {
  CheckTensor(name, view, shape, dtype);
  Require(view.contiguous(), "{} must be row-major", name);
}

void Job::CheckGradient(const TensorView& gradient, const TensorView& logits) const {
  CheckTensor("the logits' gradient", gradient, logits.shape, logits.dtype);
  for (int axis = 0; axis < gradient.rank() && gradient.elements() > 0; ++axis) {
    Require(gradient.strides[axis] != 0 || gradient.shape[axis] == 1,
            "the logits' gradient is broadcast along axis {}, so it cannot be written", axis);
  }
}

void Job::CheckIndices(std::string_view name, const TensorView& view, const Shape& shape) const {
  Require(view.defined(), "{} is missing", name);
  Require(IsIndex(view.dtype), "{} is {}; expected int32 or int64", name, NameOf(view.dtype));
  TensorView placed = view;
  if (view.device.type == DeviceType::kCpu) placed.device = backend_.device();
  CheckTensor(name, placed, shape, view.dtype);
}

Job::Extents Job::Measure(const Logits& logits) {
  const TensorView& values = logits.values;
  const Shape& shape = values.shape;
  CheckFloat("logits", values);
  dtype_ = values.dtype;
  const bool frame_rows = loss_.topology().frame_rows;
  const bool padded =
      frame_rows ? shape.rank() == 3 || (shape.rank() == 4 && shape[2] == 1) : shape.rank() == 4;
  if (!padded && (shape.rank() != 2 || logits.banded)) {
    Fail("logits have the shape {}; expected {}, or [rows, V] if packed", ToString(shape),
         frame_rows ? "[B, T, V] or [B, T, 1, V]" : "[B, T, U + 1, V]");
  }
  Extents extents;
  if (padded) {
    extents.batch = shape[0];
    extents.frames = shape[1];
    if (!frame_rows) (logits.banded ? extents.band_width : extents.positions) = shape[2];
    Require(!logits.banded || transcripts_.band.begin.defined(), "banded logits need their band");
    return extents;
  }
  const TensorView& lengths = transcripts_.logit_lengths;
  CheckIndices("logit_lengths", lengths, {lengths.shape[0]});
  plan_.packed_rows = shape[0];
  extents.batch = lengths.shape[0];
  Require(extents.batch > 0 || shape[0] == 0, "the packed logits have {} rows for no utterances",
          shape[0]);
  extents.frames = logits.max_frames;
  if (logits.max_frames <= 0) {
    for (const int64_t frames : ToVector<int64_t>(backend_, lengths)) {
      extents.frames = std::max({extents.frames, std::min(frames, shape[0]), int64_t{1}});
    }
  }
  return extents;
}

Job::Extents Job::Measure(const Joint& joint) {
  const auto check = [this](std::string_view name, const TensorView& view, bool fits,
                            std::string_view expected) {
    CheckFloat(name, view);
    if (!fits) Fail("{} has the shape {}; expected {}", name, ToString(view.shape), expected);
  };
  const Shape& encoder = joint.encoder.shape;
  const Shape& predictor = joint.predictor.shape;
  const bool frame_rows = loss_.topology().frame_rows;
  check("encoder", joint.encoder, encoder.rank() == 3 && encoder[2] > 0, "[B, T, H]");
  check("predictor", joint.predictor,
        predictor == Shape{encoder[0], frame_rows ? 1 : predictor[1], encoder[2]},
        fmt::format("[{}, {}, {}]", encoder[0], frame_rows ? "1" : "U + 1", encoder[2]));
  const int64_t outputs = joint.weight.shape[0];
  check("weight", joint.weight, joint.weight.shape == Shape{outputs, encoder[2]},
        fmt::format("[V, {}]", encoder[2]));
  if (joint.bias.defined())
    check("bias", joint.bias, joint.bias.shape == Shape{outputs}, fmt::format("[{}]", outputs));
  Checked("hidden units", encoder[2]);
  Require<OptionError>(joint.dropout >= 0 && joint.dropout < 1,
                       "dropout is {}; expected at least 0 and less than 1", joint.dropout);
  if (joint.dropout > 0) CheckIndices("seed", joint.seed, {1});
  dtype_ = joint.encoder.dtype;
  is_joint_ = true;
  return {.batch = encoder[0], .frames = encoder[1], .positions = frame_rows ? -1 : predictor[1]};
}

Job::Extents Job::Measure(const Additive& additive) {
  const Shape& am = additive.am.shape;
  const Shape& lm = additive.lm.shape;
  CheckFloat("am", additive.am);
  CheckFloat("lm", additive.lm);
  if (am.rank() != 3 || lm != Shape{am[0], lm[1], am[2]}) {
    Fail("am and lm have the shapes {} and {}; expected [B, T, V] and [B, U + 1, V]", ToString(am),
         ToString(lm));
  }
  const double lm_only = additive.lm_only_scale;
  const double am_only = additive.am_only_scale;
  Require<OptionError>(
      lm_only >= 0 && am_only >= 0 && lm_only + am_only <= 1,
      "lm_only_scale and am_only_scale are {} and {}; expected 0 or more, and at most 1 together",
      lm_only, am_only);
  const LossOptions& options = loss_.options();
  const Schedule& schedule = loss_.schedule();
  const bool sets = std::any_of(schedule.outputs, schedule.outputs + schedule.slots,
                                [](const Output& output) { return IsSet(output.kind); });
  Require<OptionError>(
      !sets && loss_.topology().durations == 0 && !loss_.topology().frame_rows,
      "the simple loss needs a topology whose steps read single tokens at each position");
  Require<OptionError>(!options.hat && !options.log_probs && options.clamp <= 0,
                       "the simple loss takes none of hat, log_probs and clamp");
  dtype_ = additive.am.dtype;
  return {.batch = am[0], .frames = am[1], .positions = lm[1]};
}

}  // namespace treadle
