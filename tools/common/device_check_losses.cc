// The checks of the losses.
#include <algorithm>

#include "tools/common/device_check.h"
#include "tools/common/scoped_switch.h"
#include "tools/common/synthetic.h"
#include "treadle/base/check.h"
#include "treadle/base/text.h"
#include "treadle/loss/pruned.h"

namespace treadle::tools {
namespace {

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
  explicit Suite(std::vector<DeviceCheck>& checks) : checks_(checks) {}

  void AddUsual() {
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
    Add("rnnt smoothed with double_scores=1", {With(kPlain, "double_scores=1"), square, Simplify});
    Add("rnnt pruned", {kPlain, square, Prune});
  }

  // The opt-in Hopper kernel, unless it is turned off by name. Other devices repeat the tiled loop.
  void AddFusedForward() {
    constexpr const char* kSwitch = "TREADLE_CUDA_FUSED_FORWARD";
    const char* chosen = std::getenv(kSwitch);
    if (chosen != nullptr && std::string_view(chosen) == "0") return;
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

 private:
  inline static const LossOptions kPlain = {.blank = -1};

  void Add(const std::string& what, const Case& test) {
    const Recipe& recipe = test.recipe;
    checks_.push_back(MakeCheck(fmt::format("{}, {} {}, V={}", what, NameOf(recipe.dtype),
                                            recipe.hidden > 0 ? "joint" : "logits", recipe.tokens),
                                Tolerance(recipe.dtype, recipe.hidden > 0),
                                [test](Backend& backend) { return Compute(backend, test); }));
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
      for (const char* settings : {"hat=1", "double_scores=1"}) {
        Add(settings,
            {With(kPlain, settings), {.lengths = {{4, 2}}, .tokens = 70, .dtype = dtype}});
      }
      Add("rnnt with H=128",
          {kPlain, {.lengths = {{9, 40}}, .tokens = 9, .hidden = 128, .dtype = dtype}, Drop});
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
    // Levels are wider than a warp, and the last has too many steps for the ring kernel.
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      for (const char* settings :
           {"topology=rnnt", "topology=tdt durations=0,1", "topology=tdt durations=0,1,2,3,4",
            "topology=tdt durations=0,1,2,3,4,5"}) {
        Add(settings,
            {With(kPlain, settings), {.lengths = {{36, 34}}, .tokens = 5, .dtype = dtype}});
      }
    }
    Add("rnnt peaked", {kPlain, {.lengths = {{40, 12}}, .tokens = 29, .peaked = true}});
  }

  // With an empty transcript, and more labels than frames.
  Recipe logits_ = {.lengths = {{9, 4}, {5, 0}, {2, 3}}, .tokens = 11};
  Recipe joint_ = {.lengths = logits_.lengths, .tokens = 11, .hidden = 10};
  std::vector<DeviceCheck>& checks_;
};

}  // namespace

void AddLossChecks(std::vector<DeviceCheck>& checks) { Suite(checks).AddUsual(); }
void AddOptInChecks(std::vector<DeviceCheck>& checks) { Suite(checks).AddFusedForward(); }

}  // namespace treadle::tools
