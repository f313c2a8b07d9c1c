#include "treadle/model/encoder.h"

#include "treadle/base/check.h"
#include "treadle/nn/op_support.h"

namespace treadle::nn {
namespace {

// Checks the options and fills in their defaults.
EncoderOptions Completed(EncoderOptions options) {
  CheckAtLeast("features", options.features, 1);
  CheckAtLeast("width", options.width, 1);
  CheckAtLeast("layers", options.layers, 0);
  CheckAtLeast("heads", options.heads, 1);
  CheckAtLeast("key_width", options.key_width, 0);
  CheckAtLeast("value_width", options.value_width, 0);
  CheckAtLeast("feed_forward", options.feed_forward, 0);
  CheckDropout(options.dropout);
  for (int* head_width : {&options.key_width, &options.value_width}) {
    if (*head_width == 0) *head_width = HeadWidth(options.width, options.heads);
  }
  if (options.feed_forward == 0) options.feed_forward = 4 * options.width;
  return options;
}

}  // namespace

AttentionEncoder::AttentionEncoder(Parameters& parameters, const std::string& name,
                                   const EncoderOptions& options)
    : options_(Completed(options)),
      subsampling_(parameters, name + ".subsampling", options.features, options.width,
                   options.subsampling),
      input_(parameters, name + ".input",
             options.subsampling > 1 ? options.width : options.features, options.width) {
  const AttentionOptions attention = {.heads = options.heads,
                                      .key_width = options_.key_width,
                                      .value_width = options_.value_width,
                                      .window = options.window,
                                      .cudnn = options.cudnn};
  const FeedForwardOptions feed_forward = {options_.feed_forward, options.function,
                                           options.dropout};
  for (int index = 0; index < options.layers; ++index) {
    const std::string layer = fmt::format("{}.layers.{}", name, index);
    layers_.push_back({{parameters, layer + ".attention", options.width, attention,
                        options.attention_bias, options.dropout},
                       {parameters, layer + ".feed_forward", options.width, feed_forward}});
  }
  if (options.final_norm) norm_.emplace(parameters, name + ".norm", options.width);
}

Sequences AttentionEncoder::Forward(Tape& tape, const Sequences& features,
                                    std::vector<Tensor>* attention) const {
  CheckSequences(tape, "the encoder", features);
  Require(features.rows.width() == options_.features,
          "the features are {} wide, but the encoder takes {}", features.rows.width(),
          options_.features);
  Sequences x = subsampling_(tape, features);
  x.rows = input_(tape, x.rows);
  if (options_.positions) x.rows = positions_(tape, x);
  x.rows = Dropout(tape, x.rows, options_.dropout);
  if (attention != nullptr) attention->clear();
  for (const Layer& layer : layers_) {
    x.rows = layer.attention(tape, x, attention != nullptr ? &attention->emplace_back() : nullptr);
    x.rows = layer.feed_forward(tape, x.rows);
  }
  if (norm_) x.rows = (*norm_)(tape, x.rows);
  return x;
}

}  // namespace treadle::nn
