#include "treadle/model/conformer.h"

#include <bit>
#include <cmath>

#include "treadle/base/check.h"
#include "treadle/model/windows.h"
#include "treadle/nn/op_support.h"

namespace treadle::nn {
namespace {

Variable Reshaped(const Variable& x, int64_t width) {
  return {{x.value.Reshaped({x.value.elements() / width, width}), x.value.storage}};
}

struct Depthwise {
  Depthwise(Parameters& parameters, const std::string& name, const Shape& shape)
      : weight(parameters.Add(name + ".weight", shape,
                              {.spread = 1 / std::sqrt(shape[0] * shape[1])})),
        bias(parameters.Add(name + ".bias", {shape[2]}, {.spread = 0.1})) {}

  Variable weight;
  Variable bias;
};

// Each stage halves the frames and the bins. All but the first then mix the channels.
class DepthwiseSubsampling {
 public:
  DepthwiseSubsampling(Parameters& parameters, const std::string& name,
                       const ConformerOptions& options)
      : options_(options),
        out_(parameters, name + ".linear",
             int64_t{options.channels} * CeilDiv(options.features, options.subsampling),
             options.width) {
    const Shape taps = {options.subsampling_kernel, options.subsampling_kernel, options.channels};
    stages_.emplace_back(parameters, name + ".layers.0", taps);
    for (int stage = 1; 1 << stage < options.subsampling; ++stage) {
      stages_.emplace_back(parameters, fmt::format("{}.layers.{}", name, 3 * stage - 1), taps);
      mixes_.emplace_back(parameters, fmt::format("{}.layers.{}", name, 3 * stage),
                          options.channels, options.channels);
    }
  }

  Sequences operator()(Tape& tape, Sequences x) const {
    const Nonlinearity function = options_.subsampling_function;
    int bins = options_.features;
    for (size_t stage = 0; stage < stages_.size(); ++stage, bins = CeilDiv(bins, 2)) {
      x = Convolve(tape, x, bins, stages_[stage].weight, stages_[stage].bias, /*stride=*/2,
                   stage == 0 ? function : Nonlinearity::kIdentity);
      if (stage == 0) continue;
      const Variable mixed = mixes_[stage - 1](tape, Reshaped(x.rows, options_.channels));
      x.rows = Reshaped(Pointwise(tape, mixed, {function}), x.rows.width());
    }
    const float scale = options_.scale_input ? std::sqrt(static_cast<float>(options_.width)) : 1;
    x.rows = Pointwise(tape, out_(tape, x.rows), {.scale = scale});
    return x;
  }

 private:
  ConformerOptions options_;
  Linear out_;
  std::vector<Depthwise> stages_;
  std::vector<Linear> mixes_;
};

// Transformer-XL's score is (q + u) k + (q + v) p. With u in the queries' bias, that is
// q (k + p) + (v - u) p, whose last term depends on the head and the offset alone.
class RelativeAttention {
 public:
  RelativeAttention(Parameters& parameters, const std::string& name, const ConformerOptions& o)
      : options_{o.heads, HeadWidth(o.width, o.heads), HeadWidth(o.width, o.heads)},
        qkv_(parameters, name + ".qkv", o.width, int64_t{3} * o.width),
        out_(parameters, name + ".o_proj", o.width, o.width, o.linear_bias),
        offset_keys_(parameters, name + ".relative_k_proj", o.width, o.width, false),
        offset_biases_(parameters, name + ".offset_biases", o.width, o.heads, false) {}

  Variable operator()(Tape& tape, const Sequences& x, const Variable& sinusoids,
                      Tensor* weights) const {
    if (positions_.keys.rows() != sinusoids.rows()) {
      const Variable keys = offset_keys_(tape, sinusoids);
      positions_ = {keys, offset_biases_(tape, keys)};
    }
    return out_(tape, Attend(tape, {qkv_(tape, x.rows), x.packing}, positions_, options_, weights));
  }

 private:
  AttentionOptions options_;
  Linear qkv_;
  Linear out_;
  Linear offset_keys_;
  Linear offset_biases_;
  mutable RelativePositions positions_;  // Kept between batches: the weights are frozen.
};

class Block {
 public:
  Block(Parameters& parameters, const std::string& name, const ConformerOptions& o)
      : function_(o.function),
        first_(parameters, name + "feed_forward1", o.width, HalfStep(o)),
        attention_norm_(parameters, name + "norm_self_att", o.width),
        attention_(parameters, name + "self_attn", o),
        convolution_norm_(parameters, name + "norm_conv", o.width),
        gates_(parameters, name + "conv.pointwise_conv1", o.width, int64_t{2} * o.width,
               o.convolution_bias),
        depthwise_(parameters, name + "conv.depthwise_conv", {o.kernel, 1, o.width}),
        mix_(parameters, name + "conv.pointwise_conv2", o.width, o.width, o.convolution_bias),
        second_(parameters, name + "feed_forward2", o.width, HalfStep(o)),
        out_norm_(parameters, name + "norm_out", o.width) {}

  Variable operator()(Tape& tape, const Sequences& input, const Variable& sinusoids,
                      Tensor* weights) const {
    const Packing& packing = input.packing;
    Variable x = first_(tape, input.rows);
    x = Add(tape, attention_(tape, {attention_norm_(tape, x), packing}, sinusoids, weights), x);
    const Variable gated = Gate(tape, gates_(tape, convolution_norm_(tape, x)));
    const Sequences convolved = Convolve(tape, {gated, packing}, /*bins=*/1, depthwise_.weight,
                                         depthwise_.bias, /*stride=*/1, function_);
    x = Add(tape, mix_(tape, convolved.rows), x);
    return out_norm_(tape, second_(tape, x));
  }

 private:
  static FeedForwardOptions HalfStep(const ConformerOptions& o) {
    return {
        .hidden = o.feed_forward, .function = o.function, .scale = 0.5, .with_bias = o.linear_bias};
  }

  Nonlinearity function_;
  FeedForwardBlock first_;
  LayerNorm attention_norm_;
  RelativeAttention attention_;
  LayerNorm convolution_norm_;
  Linear gates_;
  Depthwise depthwise_;  // With the batch normalisation that follows it folded in.
  Linear mix_;
  FeedForwardBlock second_;
  LayerNorm out_norm_;
};

class Conformer final : public Encoder {
 public:
  Conformer(Parameters& parameters, const ConformerOptions& options)
      : options_(options), subsampling_(parameters, "encoder.subsampling", options) {
    for (int index = 0; index < options.layers; ++index) {
      blocks_.emplace_back(parameters, fmt::format("encoder.layers.{}.", index), options);
    }
  }

  int width() const override { return options_.width; }
  int subsampling() const override { return options_.subsampling; }

  Sequences Forward(Tape& tape, const Sequences& features,
                    std::vector<Tensor>* attention) const override {
    const bool gpu = tape.backend().device() != Device{};
    // These windows change no result. They keep the first stage's large output in the CPU's cache.
    const int strip = gpu ? 4096 : 64;
    const Sequences x = InWindows(tape, features, subsampling(), width(),
                                  {strip, strip, options_.subsampling_kernel / 2, strip},
                                  [&](const Sequences& part) { return subsampling_(tape, part); });
    if (attention != nullptr) return RunBlocks(tape, x, attention);
    return InWindows(tape, x, 1, width(),
                     {.whole = 2048, .core = 400, .context = 56, .batch = gpu ? 16384 : 2048},
                     [&](const Sequences& part) { return RunBlocks(tape, part, nullptr); });
  }

 private:
  Sequences RunBlocks(Tape& tape, Sequences x, std::vector<Tensor>* attention) const {
    if (const int64_t known = sinusoids_.rows() / 2; known < x.packing.longest()) {
      const int64_t reach = RoundUp(std::max<int64_t>(x.packing.longest(), known * 3 / 2), 8);
      sinusoids_ = tape.Input(Sinusoids(2 * reach, width(), reach - 1, -1));
    }
    if (attention != nullptr) attention->clear();
    for (const Block& block : blocks_) {
      x.rows =
          block(tape, x, sinusoids_, attention != nullptr ? &attention->emplace_back() : nullptr);
    }
    return x;
  }

  ConformerOptions options_;
  DepthwiseSubsampling subsampling_;
  std::vector<Block> blocks_;
  mutable Variable sinusoids_;  // Grows with the longest sequence so far.
};

}  // namespace

std::unique_ptr<Encoder> MakeConformer(Parameters& parameters, const ConformerOptions& options) {
  Require<OptionError>(
      options.subsampling > 1 && std::has_single_bit(static_cast<unsigned>(options.subsampling)),
      "subsampling is {}; expected a power of two, from 2", options.subsampling);
  return std::make_unique<Conformer>(parameters, options);
}

}  // namespace treadle::nn
