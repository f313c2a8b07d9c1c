#include "treadle/model/local_network.h"

#include "treadle/base/check.h"
#include "treadle/model/windows.h"
#include "treadle/nn/op_support.h"

namespace treadle {
namespace nn {
namespace {

class LocalEncoder final : public Encoder {
 public:
  LocalEncoder(Parameters& parameters, const NetworkOptions& options, int features, double dropout)
      : options_(options),
        dropout_(dropout),
        subsampling_(parameters, "encoder.subsampling", features, options.width,
                     options.subsampling),
        norm_(parameters, "encoder.norm", options.width) {
    const int64_t width = options.width;
    const int head = HeadWidth(options.width, options.heads);
    const AttentionOptions attention = {
        options.heads, head, head, {options.window, options.window}};
    const FeedForwardOptions feed_forward = {2 * width, Nonlinearity::kSilu, dropout};
    for (int index = 0; index < options.layers; ++index) {
      const std::string name = fmt::format("encoder.layers.{}.", index);
      blocks_.push_back({{parameters, name + "convolution.norm", width},
                         {parameters, name + "convolution.out", options.kernel * width, width},
                         {parameters, name + "attention", width, attention, true, dropout},
                         {parameters, name + "feed_forward", width, feed_forward}});
    }
  }

  int width() const override { return options_.width; }
  int subsampling() const override { return options_.subsampling; }

  Sequences Forward(Tape& tape, const Sequences& features,
                    std::vector<Tensor>* attention) const override {
    if (tape.training() || attention != nullptr) return Run(tape, features, attention);
    // A frame depends on nothing beyond this context, so the windows change no result.
    const int context = 1 + options_.layers * (options_.kernel / 2 + options_.window);
    const int core = std::max(2048, 16 * context);
    const int batch = tape.backend().device() == Device{} ? 4096 : 65536;
    return InWindows(tape, features, subsampling(), width(), {core, core, context, batch},
                     [&](const Sequences& part) { return Run(tape, part, nullptr); });
  }

 private:
  struct Block {
    LayerNorm norm;
    Linear convolution;
    AttentionBlock attention;
    FeedForwardBlock feed_forward;
  };

  Sequences Run(Tape& tape, const Sequences& features, std::vector<Tensor>* attention) const {
    Sequences x = subsampling_(tape, features);
    if (attention != nullptr) attention->clear();
    for (const Block& block : blocks_) {
      const Sequences windows = Unfold(tape, {block.norm(tape, x.rows), x.packing}, options_.kernel,
                                       /*stride=*/1, /*before=*/options_.kernel / 2);
      x.rows = Pointwise(tape, block.convolution(tape, windows.rows),
                         {.function = Nonlinearity::kSilu, .dropout = dropout_}, x.rows);
      x.rows =
          block.attention(tape, x, attention != nullptr ? &attention->emplace_back() : nullptr);
      x.rows = block.feed_forward(tape, x.rows);
    }
    x.rows = norm_(tape, x.rows);
    return x;
  }

  NetworkOptions options_;
  double dropout_;
  Subsampling subsampling_;
  std::vector<Block> blocks_;
  LayerNorm norm_;
};

}  // namespace
}  // namespace nn

std::shared_ptr<nn::Transducer> MakeLocalNetwork(nn::Parameters& parameters,
                                                 const NetworkOptions& options, int features,
                                                 int outputs, bool with_predictor, double dropout) {
  using enum nn::PredictorKind;
  const nn::PredictorKind kind = options.context == 0 ? kLstm : kStateless;
  const nn::PredictorOptions predictor = {.kind = with_predictor ? kind : kNone,
                                          .width = options.width,
                                          .context = options.context,
                                          .layers = 1};
  return std::make_shared<nn::Transducer>(
      parameters, std::make_unique<nn::LocalEncoder>(parameters, options, features, dropout),
      nn::MakePredictor(parameters, "predictor", outputs, predictor),
      nn::JointOptions{outputs, options.width, Activation::kRelu});
}

}  // namespace treadle
