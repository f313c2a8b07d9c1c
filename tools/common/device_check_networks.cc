// The checks of the layers and the optimiser.
#include <cmath>

#include "tools/common/device_check.h"
#include "treadle/base/check.h"
#include "treadle/model/transducer.h"
#include "treadle/nn/adamw.h"

namespace treadle::tools {
namespace {

std::vector<float> Ripples(int64_t count) {
  std::vector<float> values(count);
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(1.7F * i * i);
  return values;
}

// The CPU always computes in float32.
nn::ParameterOptions ComputingIn(const Backend& backend, DType dtype) {
  return {.dtype = backend.device() == Device{} ? DType::kFloat32 : dtype};
}

// One training step of a small model.
Results Train(Backend& backend, nn::PredictorKind predictor, DType dtype) {
  constexpr int kFeatures = 6;
  // Kernels differ by whether rows are whole vectors.
  const int width = predictor == nn::PredictorKind::kLstm ? 30 : 32;
  nn::Parameters parameters(backend, ComputingIn(backend, dtype));
  const nn::Transducer model(
      parameters, {.encoder = {.features = kFeatures,
                               .width = width,
                               .layers = 1,
                               .heads = 2,
                               .subsampling = 2,
                               .dropout = 0.1},
                   .predictor = {.kind = predictor, .width = 16},
                   .joint = {.outputs = 9, .width = 16, .activation = Activation::kTanh}});
  // A large epsilon keeps the update from magnifying the rounding of tiny gradients.
  nn::AdamW optimiser(parameters, {.learning_rate = 0.1, .epsilon = 0.1, .clip_norm = 1});
  const nn::Packing packing = {21, 6};
  const std::vector<float> features = Ripples(packing.rows() * kFeatures);

  nn::Tape tape(parameters, {.training = true});
  const nn::Variable losses =
      model.Losses(tape, Loss({.blank = 0}),
                   {tape.Input(ViewOf(features.data(), {packing.rows(), kFeatures})), packing},
                   std::vector<std::vector<int>>{{3, 8, 3}, {5}});
  tape.Backward(losses);
  Results results = {{"the losses", ToVector<double>(backend, losses.value)}};
  const auto append = [&](const char* name, const Tensor& tensor) {
    for (const double value : ToVector<double>(backend, tensor)) results[name].push_back(value);
  };
  for (const auto& [name, weight] : parameters.all())
    append("the gradients", weight.gradient->tensor);
  optimiser.Step();
  for (const auto& [name, weight] : parameters.all()) append("the new weights", weight.value);
  return results;
}

// The operations that only pretrained models and searches use. `channels` is a multiple of 4.
Results RunConformer(Backend& backend, int channels, DType dtype) {
  nn::Parameters parameters(backend, ComputingIn(backend, dtype));
  const nn::Variable weight = parameters.Add("weight", {3, 3, channels}, {.spread = 0.7});
  const nn::Variable bias = parameters.Add("bias", {channels}, {.spread = 0.7});
  nn::Tape tape(parameters);
  const auto input = [&](int64_t rows, int64_t width) {
    return tape.Input(ViewOf(Ripples(rows * width).data(), {rows, width}));
  };
  nn::Sequences x = {input(27, 6), {21, 6}};
  x = nn::Convolve(tape, x, 6, weight, bias, 2, nn::Nonlinearity::kRelu);
  x = nn::Convolve(tape, x, 3, weight, bias, 1, nn::Nonlinearity::kSilu);
  x.rows = nn::Gate(tape, x.rows);
  const int width = channels / 4;
  const nn::Variable attended = nn::Attend(tape, x, {input(32, 2 * width), input(32, 2)},
                                           {.heads = 2, .key_width = width, .value_width = width});
  std::vector<float> logits = Ripples(600);
  for (float& logit : logits) logit = std::round(64 * logit) / 8;  // Exact in bfloat16.
  const Tensor ranked = nn::Rank(tape, tape.Input(ViewOf(logits.data(), {2, 300})),
                                 {3, 290, 100, 102}, std::vector{101, 295});
  return {{"the gated convolutions", ToVector<double>(backend, x.rows.value)},
          {"the searches' ranking", ToVector<double>(backend, ranked)},
          {"the attention", ToVector<double>(backend, attended.value)}};
}

}  // namespace

void AddNetworkChecks(std::vector<DeviceCheck>& checks) {
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    const auto add = [&](const std::string& what, auto run, auto kind) {
      checks.push_back(MakeCheck(fmt::format("{}, {}", what, NameOf(dtype)), Tolerance(dtype, true),
                                 [=](Backend& backend) { return run(backend, kind, dtype); }));
    };
    add("a training step with a stateless predictor", Train, nn::PredictorKind::kStateless);
    add("a training step with an LSTM", Train, nn::PredictorKind::kLstm);
    for (const int channels : {4, 16}) {
      add(fmt::format("a conformer's operations on {} channels", channels), RunConformer, channels);
    }
  }
}

}  // namespace treadle::tools
