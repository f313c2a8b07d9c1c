#include "tools/common/device_check.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>

#include "tools/common/synthetic.h"
#include "treadle/api/open.h"
#include "treadle/base/check.h"
#include "treadle/base/text.h"
#include "treadle/loss/pruned.h"
#include "treadle/model/transducer.h"
#include "treadle/nn/adamw.h"

namespace treadle::tools {
namespace {

using Results = std::map<std::string, std::vector<double>>;
// Recasts a batch, such as into another layout.
using Change = void (*)(Backend&, Batch&);

struct Case {
  LossOptions options;
  Recipe recipe;
  Change change = nullptr;
};

Results Compute(Backend& backend, const Case& test) {
  const Loss loss(test.options);
  Batch batch = MakeBatch(backend, loss, test.recipe);
  if (test.change != nullptr) test.change(backend, batch);
  const LossResult result = loss.Evaluate(backend, batch.model, batch.transcripts,
                                          {.gradients = true, .occupancies = true});
  Results results;
  for (const auto& [name, tensor] : NameGradients(result)) {
    results["the gradient of " + name] = ToVector<double>(backend, tensor);
  }
  results["the losses"] = ToVector<double>(backend, result.losses);
  results["the occupancies"] = ToVector<double>(backend, result.occupancies);
  // A half-precision joint rounds differently on each device, which may change the best path.
  const bool exact_paths = test.recipe.hidden == 0 || SizeOf(test.recipe.dtype) > 2;
  for (const Alignment& alignment : loss.Align(backend, batch.model, batch.transcripts)) {
    results["the best paths' costs"].push_back(alignment.cost);
    for (size_t i = 0; exact_paths && i < alignment.arcs.size(); ++i) {
      results["the best paths' steps"].push_back(alignment.arcs[i].step);
      results["the best paths' confidences"].push_back(alignment.arcs[i].confidence);
    }
  }
  backend.Synchronize();
  return results;
}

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
  nn::Parameters parameters(backend, ComputingIn(backend, dtype));
  const nn::Transducer model(
      parameters, {.encoder = {.features = kFeatures,
                               .width = 32,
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

// As a share of a result's largest value.
double Tolerance(const Recipe& recipe) {
  if (recipe.dtype == DType::kFloat64) return 1e-6;  // Confidences are floats.
  if (recipe.dtype == DType::kFloat32) return 2e-4;
  const double step = recipe.dtype == DType::kFloat16 ? 0x1p-10 : 0x1p-7;
  return (recipe.hidden > 0 ? 8 : 2) * step;
}

std::string Compare(const std::string& name, const std::vector<double>& found,
                    const std::vector<double>& expected, double tolerance) {
  if (found.size() != expected.size()) {
    return fmt::format("{}: {} values, but {} on the CPU", name, found.size(), expected.size());
  }
  double largest = 0;
  for (const double value : expected) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i] == expected[i] || std::abs(found[i] - expected[i]) <= tolerance * largest)
      continue;
    return fmt::format("{}: value {} is {}, but {} on the CPU", name, i, found[i], expected[i]);
  }
  return "";
}

DeviceCheck MakeCheck(std::string name, double tolerance,
                      const std::function<Results(Backend&)>& compute) {
  return {std::move(name), [=](Backend& backend) {
            Results found = compute(backend);
            for (const auto& [result, expected] : compute(*OpenBackend())) {
              std::string difference = Compare(result, found[result], expected, tolerance);
              if (!difference.empty()) return difference;
            }
            return std::string();
          }};
}

// The same logits with their outputs the slowest axis but one.
void Transpose(Backend& backend, Batch& batch) {
  TensorView& values = std::get<Logits>(batch.model).values;
  values = batch.storage.emplace_back(CopyTo(backend, values.Transposed(1, 3))).Transposed(1, 3);
}

void Pack(Backend& backend, Batch& batch) {
  TensorView& values = std::get<Logits>(batch.model).values;
  int64_t rows = 0;
  for (int64_t b = 0; b < batch.size(); ++b) {
    rows += int64_t{batch.transcripts.logit_lengths.as<int>()[b]} *
            (batch.transcripts.target_lengths.as<int>()[b] + 1);
  }
  const int64_t outputs = values.shape[3];
  values = values.Reshaped({values.elements() / outputs, outputs}).Slice(0, 0, rows);
  for (TensorView* view : {&batch.transcripts.targets, &batch.transcripts.logit_lengths,
                           &batch.transcripts.target_lengths}) {
    *view = batch.storage.emplace_back(CopyTo(backend, *view, DType::kInt64));
  }
}

// Three positions in each frame, along the diagonal.
void Narrow(Backend& /*backend*/, Batch& batch) {
  constexpr int kWidth = 3;
  const auto* joint = std::get_if<Joint>(&batch.model);
  const int64_t frames = (joint ? joint->encoder : std::get<Logits>(batch.model).values).shape[1];
  const TensorView begin =
      batch.storage.emplace_back(HostTensor({batch.size(), frames}, DType::kInt32));
  for (int64_t i = 0; i < begin.elements(); ++i) {
    const int labels = batch.transcripts.target_lengths.as<int>()[i / frames];
    begin.as<int>()[i] = std::max(0, std::min<int>(i % frames, labels + 1 - kWidth));
  }
  batch.transcripts.band = {.begin = begin, .width = kWidth};
}

void Drop(Backend& backend, Batch& batch) {
  auto& joint = std::get<Joint>(batch.model);
  joint.dropout = 0.25;
  joint.seed = batch.storage.emplace_back(Zeros(backend, {1}, DType::kInt64));
}

// The joint's two inputs as am and lm. Its hidden size must be the number of tokens.
void Simplify(Backend& /*backend*/, Batch& batch) {
  const Joint joint = std::get<Joint>(batch.model);
  batch.model = Additive{joint.encoder, joint.predictor, 0.2, 0.1, /*batch_unigram=*/true};
}

// The joint on the band that such a model chooses.
void Prune(Backend& backend, Batch& batch) {
  const Joint& joint = std::get<Joint>(batch.model);
  const OwnedBand band =
      PrunedLoss({.blank = -1}, 2)
          .Evaluate(backend, {joint.encoder, joint.predictor}, joint, batch.transcripts)
          .band;
  batch.transcripts.band = band.view();
  batch.storage.insert(batch.storage.end(), {band.begin, band.end});
}

// `settings` is "name=value name=value".
LossOptions With(LossOptions options, std::string_view settings) {
  for (const std::string_view setting : Split(settings)) {
    const auto sides = Split(setting, "=");
    SetOption(options, sides[0], sides[1]);
  }
  return options;
}

class Suite {
 public:
  std::vector<DeviceCheck> Make() && {
    for (const LossOptions& options : EveryTopology(kPlain)) {
      Add(*options.topology, {options, logits_});
      Add(*options.topology + " build=compose", {With(options, "build=compose"), logits_});
      Add(*options.topology, {options, joint_});
    }
    AddModifiers();
    AddSizes();
    Add("rnnt strided", {kPlain, logits_, Transpose});
    Add("rnnt packed", {kPlain, logits_, Pack});
    Add("rnnt in a band", {kPlain, logits_, Narrow});
    Add("rnnt in a band", {kPlain, joint_, Narrow});
    const Recipe square = {.lengths = logits_.lengths, .tokens = 40, .hidden = 40};
    Add("rnnt smoothed", {kPlain, square, Simplify});
    Add("rnnt pruned", {kPlain, square, Prune});
    AddTraining("a stateless predictor", nn::PredictorKind::kStateless);
    AddTraining("an LSTM", nn::PredictorKind::kLstm);
    AddConformer();
    AddFusedForward();
    return std::move(checks_);
  }

 private:
  inline static const LossOptions kPlain = {.blank = -1};

  void Add(const std::string& what, const Case& test) {
    const Recipe& recipe = test.recipe;
    checks_.push_back(MakeCheck(fmt::format("{}, {} {}, V={}", what, NameOf(recipe.dtype),
                                            recipe.hidden > 0 ? "joint" : "logits", recipe.tokens),
                                Tolerance(recipe),
                                [test](Backend& backend) { return Compute(backend, test); }));
  }

  void AddTraining(std::string_view what, nn::PredictorKind predictor) {
    for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
      checks_.push_back(MakeCheck(fmt::format("a training step with {}, {}", what, NameOf(dtype)),
                                  Tolerance({.hidden = 1, .dtype = dtype}), [=](Backend& backend) {
                                    return Train(backend, predictor, dtype);
                                  }));
    }
  }

  void AddConformer() {
    for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
      for (const int channels : {4, 16}) {
        checks_.push_back(MakeCheck(
            fmt::format("a conformer's operations, {}, {} channels", NameOf(dtype), channels),
            Tolerance({.hidden = 1, .dtype = dtype}),
            [=](Backend& backend) { return RunConformer(backend, channels, dtype); }));
      }
    }
  }

  void AddModifiers() {
    for (const char* settings :
         {"blank=0 fastemit_lambda=0.5 delay_penalty=0.1 clamp=0.2", "hat=1", "double_scores=1",
          "log_probs=1", "topology=modified zero_infinity=1",
          "topology=bypass skip_token_mode=mean", "topology=bypass skip_token_mode=maxexcl",
          "topology=w last_blank_mode=allow_ignore", "scratch_budget=1"}) {
      Add(settings, {With(kPlain, settings), logits_});
      Add(settings, {With(kPlain, settings), joint_});
    }
  }

  // Kernels are chosen by dtype, by the length and alignment of a row, and by the lattice's width.
  void AddSizes() {
    const LossOptions tdt = With(kPlain, "topology=tdt durations=0,1,2");
    for (const DType dtype :
         {DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBFloat16}) {
      for (const int tokens : {29, 512, 1025, 8193}) {
        Add("rnnt", {kPlain, {.lengths = {{4, 2}, {2, 1}}, .tokens = tokens, .dtype = dtype}});
      }
      Recipe joint = {.lengths = {{19, 7}, {3, 2}}, .tokens = 261, .hidden = 64, .dtype = dtype};
      Add("rnnt with dropout", {kPlain, joint, Drop});
      joint.activation = Activation::kTanh;
      Add("tdt with tanh", {tdt, joint});
      joint.activation = Activation::kSigmoid;
      Add("rnnt with sigmoid", {kPlain, joint});
    }
    for (const int labels : {40, 150, 1100}) {
      Add(fmt::format("rnnt U={}", labels), {kPlain, {.lengths = {{3, labels}}, .tokens = 5}});
    }
    Add("rnnt peaked", {kPlain, {.lengths = {{40, 12}}, .tokens = 29, .peaked = true}});
  }

  // The opt-in Hopper kernel. Other devices repeat the tiled loop.
  void AddFusedForward() {
    constexpr const char* kSwitch = "TREADLE_CUDA_FUSED_FORWARD";
    for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
      const Recipe joint = {
          .lengths = {{19, 7}, {3, 2}}, .tokens = 261, .hidden = 40, .dtype = dtype};
      for (const std::string settings : {"topology=tdt durations=0,1,2", "hat=1"}) {
        Add(fmt::format("{} with {}=1", settings, kSwitch), {With(kPlain, settings), joint, Drop});
        checks_.back().run = [run = checks_.back().run](Backend& backend) {
          const ScopedSwitch fused(kSwitch, "1");
          return run(backend);
        };
      }
    }
  }

  // With an empty transcript, and more labels than frames.
  Recipe logits_ = {.lengths = {{9, 4}, {5, 0}, {2, 3}}, .tokens = 11};
  Recipe joint_ = {.lengths = logits_.lengths, .tokens = 11, .hidden = 10};
  std::vector<DeviceCheck> checks_;
};

}  // namespace

ScopedSwitch::ScopedSwitch(const char* name, const std::string& value) : name_(name) {
  if (const char* previous = std::getenv(name)) previous_ = previous;
  setenv(name, value.c_str(), 1);
}

ScopedSwitch::~ScopedSwitch() {
  if (previous_) {
    setenv(name_, previous_->c_str(), 1);
  } else {
    unsetenv(name_);
  }
}

std::vector<DeviceCheck> DeviceChecks() { return Suite().Make(); }

}  // namespace treadle::tools
