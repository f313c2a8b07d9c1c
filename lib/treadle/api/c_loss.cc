// The C API's losses and bands.
#include <algorithm>

#include "treadle/api/c_call.h"
#include "treadle/loss/pruned.h"
#include "treadle/schema/graph_order.h"

namespace treadle::c {
namespace {

treadle_tensor Unallocated(const Shape& shape, DType dtype) {
  treadle_tensor tensor{.dtype = static_cast<int32_t>(dtype), .rank = shape.rank()};
  std::copy(shape.begin(), shape.end(), tensor.shape);
  return tensor;
}

treadle_tensor PerArc(std::span<const Graph> schemas) {
  return schemas.empty() ? treadle_tensor{} : Unallocated({CountArcs(schemas)}, DType::kFloat64);
}

// `choose` takes the lengths and the padded T.
template <class Choose>
void FillBand(const Context& context, treadle_batch& batch, const Choose& choose) {
  const TensorView begin = context.View("band_begin", batch.band_begin);
  const TensorView end = context.View("band_end", batch.band_end);
  const Transcripts lengths{{},
                            context.View("logit_lengths", batch.logit_lengths),
                            context.View("target_lengths", batch.target_lengths)};
  Require(begin.rank() == 2, "band_begin and band_end must be int32 [B, T] on the device");
  const OwnedBand band = choose(lengths, begin.shape[1]);
  for (const TensorView& out : {begin, end}) {
    Require(out.shape == band.begin.shape && out.dtype == DType::kInt32 &&
                out.device == band.begin.device,
            "band_begin and band_end must be int32 [B, T] on the device; one is {} {}",
            NameOf(out.dtype), ToString(out.shape));
  }
  context.backend().Copy(begin, band.begin);
  context.backend().Copy(end, band.end);
  batch.band_width = band.width;
}

}  // namespace
}  // namespace treadle::c

using treadle::c::Call;
using treadle::c::Given;
using treadle::c::Guard;

// NOLINTBEGIN(readability-identifier-naming): these are C's names.

treadle_status treadle_loss_create(const char* const* options, treadle_loss** loss) {
  return Guard([&] {
    Given("loss", loss) = nullptr;
    treadle::LossOptions parsed;
    for (const char* const* next = &Given("options", options); *next != nullptr; ++next) {
      const std::string_view option = *next;
      const size_t equals = option.find('=');
      treadle::Require<treadle::OptionError>(equals != std::string_view::npos,
                                             "an option is '{}'; expected name=value", option);
      SetOption(parsed, option.substr(0, equals), option.substr(equals + 1));
    }
    *loss = new treadle_loss{treadle::Loss(std::move(parsed))};
  });
}

treadle_status treadle_loss_create_simple(const treadle_loss* loss, treadle_loss** simple) {
  return Guard([&] {
    Given("simple", simple) = nullptr;
    *simple = new treadle_loss{treadle::PrunedLoss(Given("loss", loss).loss.options()).simple()};
  });
}

void treadle_loss_destroy(treadle_loss* loss) { delete loss; }

const char* treadle_loss_step_name(const treadle_loss* loss, int32_t step) {
  if (loss == nullptr || step < 0 || step >= std::ssize(loss->loss.topology().steps))
    return nullptr;
  return loss->loss.topology().steps[step].name.c_str();
}

treadle_status treadle_loss_shapes(const treadle_loss* loss, const treadle_context* context,
                                   const treadle_batch* batch, treadle_outputs* outputs) {
  using treadle::c::PerArc;
  using treadle::c::Unallocated;
  return Guard([&] {
    const Call call(loss, context, batch);
    const treadle::LossShapes shapes =
        call.loss.Shapes(call.backend(), call.model, call.transcripts);
    Given("outputs", outputs) = {Unallocated(shapes.losses, shapes.loss_dtype),
                                 Unallocated(shapes.saved, shapes.score_dtype),
                                 Unallocated(shapes.occupancies, shapes.score_dtype),
                                 PerArc(call.unit_schemas), PerArc(call.temporal_schemas)};
  });
}

treadle_status treadle_loss_forward(const treadle_loss* loss, const treadle_context* context,
                                    const treadle_batch* batch, const treadle_outputs* outputs) {
  return Guard([&] {
    const Call call(loss, context, batch);
    const treadle_outputs& out = Given("outputs", outputs);
    const auto optional = [&](std::string_view name, const treadle_tensor& tensor) {
      return tensor.data != nullptr ? call.View(name, tensor) : treadle::TensorView{};
    };
    call.loss.Forward(call.backend(), call.model, call.transcripts,
                      {call.View("losses", out.losses), optional("saved", out.saved),
                       optional("occupancies", out.occupancies),
                       optional("unit_weight_gradient", out.unit_weight_gradient),
                       optional("temporal_weight_gradient", out.temporal_weight_gradient)});
  });
}

treadle_status treadle_loss_backward(const treadle_loss* loss, const treadle_context* context,
                                     const treadle_batch* batch, const treadle_tensor* saved,
                                     const treadle_tensor* upstream,
                                     const treadle_gradients* gradients) {
  return Guard([&] {
    const Call call(loss, context, batch);
    const treadle_gradients& out = Given("gradients", gradients);
    const bool simple = std::holds_alternative<treadle::Additive>(call.model);
    call.loss.Backward(
        call.backend(), call.model, call.transcripts, call.View("saved", Given("saved", saved)),
        upstream != nullptr ? call.View("upstream", *upstream) : treadle::TensorView{},
        {call.View("the logits' gradient", out.logits),
         simple ? call.View("am's gradient", out.am)
                : call.View("the encoder's gradient", out.encoder),
         simple ? call.View("lm's gradient", out.lm)
                : call.View("the predictor's gradient", out.predictor),
         call.View("the weight's gradient", out.weight),
         call.View("the bias's gradient", out.bias)});
  });
}

treadle_status treadle_pruned_band(const treadle_loss* loss, const treadle_context* context,
                                   const treadle_tensor* occupancies, int32_t s_range,
                                   treadle_batch* batch) {
  return Guard([&] {
    const treadle::PrunedLoss pruned(Given("loss", loss).loss.options(), s_range);
    const treadle::c::Context opened(context);
    const auto view = opened.View("occupancies", Given("occupancies", occupancies));
    treadle::c::FillBand(opened, Given("batch", batch),
                         [&](const auto& lengths, int64_t /*frames*/) {
                           return pruned.FindBand(opened.backend(), view, lengths);
                         });
  });
}

treadle_status treadle_alignment_band(const treadle_context* context,
                                      const treadle_tensor* alignment, int32_t left, int32_t right,
                                      treadle_batch* batch) {
  return Guard([&] {
    const treadle::c::Context opened(context);
    const auto view = opened.View("alignment", Given("alignment", alignment));
    treadle::c::FillBand(opened, Given("batch", batch), [&](const auto& lengths, int64_t frames) {
      return treadle::AlignmentBand(opened.backend(), view, lengths, frames, left, right);
    });
  });
}

// NOLINTEND(readability-identifier-naming)
