#include "tools/common/synthetic.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "treadle/base/check.h"
#include "treadle/base/parallel.h"
#include "treadle/base/text.h"

namespace treadle::tools {
namespace {

// A peaked model adds kVote to a token's logit if the frame hears it, and again if the predictor
// expects it. The blank stands between one vote and two.
constexpr float kVote = 16;
constexpr float kBlankVote = 1.5F * kVote;

class Maker {
 public:
  Maker(Backend& backend, const Loss& loss, const Recipe& recipe)
      : backend_(backend),
        recipe_(recipe),
        frame_rows_(loss.topology().frame_rows),
        vocabulary_(MakeVocabulary(loss.topology(), recipe.tokens + loss.topology().durations,
                                   *loss.options().blank)),
        size_(std::ssize(recipe.lengths)),
        random_(recipe.seed) {
    for (const auto [frames, labels] : recipe.lengths) {
      frames_ = std::max<int64_t>(frames_, frames);
      labels_ = std::max<int64_t>(labels_, labels);
    }
    positions_ = frame_rows_ ? 1 : labels_ + 1;
    noise_.resize(kNoiseStarts + std::max(vocabulary_.size, recipe.hidden));
    std::normal_distribution<float> normal;
    for (float& value : noise_) value = normal(random_);
  }

  Batch Make() && {
    // Untouched memory costs nothing, so a batch that cannot fit is refused before any work.
    const int64_t per_frame = recipe_.hidden > 0 ? recipe_.hidden : positions_ * vocabulary_.size;
    HostTensor({size_, frames_, per_frame}, DType::kFloat32);
    MakeTranscripts();
    batch_.model = recipe_.hidden > 0 ? Model(MakeJoint()) : Model(MakeLogits());
    return std::move(batch_);
  }

 private:
  static constexpr int kNoiseStarts = 1 << 16;

  TensorView Keep(Tensor tensor) { return batch_.storage.emplace_back(std::move(tensor)); }
  TensorView Upload(const TensorView& host) { return Keep(CopyTo(backend_, host, recipe_.dtype)); }

  int DrawLabel() {
    const int closed = vocabulary_.big_blanks + 1;
    const int label = static_cast<int>(random_() % (vocabulary_.tokens - closed));
    return label > vocabulary_.blank - closed ? label + closed : label;
  }

  void MakeTranscripts() {
    Require<OptionError>(vocabulary_.tokens > vocabulary_.big_blanks + 1,
                         "a vocabulary of {} has no room for labels", vocabulary_.tokens);
    Transcripts& made = batch_.transcripts;
    made.targets = Keep(HostTensor({size_, labels_}, DType::kInt32));
    made.logit_lengths = Keep(HostTensor({size_}, DType::kInt32));
    made.target_lengths = Keep(HostTensor({size_}, DType::kInt32));
    std::generate_n(made.targets.as<int>(), size_ * labels_, [this] { return DrawLabel(); });
    heard_.assign(size_ * frames_, -1);
    for (int64_t b = 0; b < size_; ++b) {
      const auto [frames, labels] = recipe_.lengths[b];
      made.logit_lengths.as<int>()[b] = frames;
      made.target_lengths.as<int>()[b] = labels;
      for (int64_t u = 0; u < labels; ++u) heard_[b * frames_ + u * frames / labels] = Label(b, u);
    }
  }

  // -1 past the transcript's end.
  int Label(int64_t b, int64_t u) const {
    if (u >= recipe_.lengths[b].labels) return -1;
    return batch_.transcripts.targets.as<int>()[b * labels_ + u];
  }

  // The two tokens that row (t, u) votes for. Where there is one row per frame, it votes twice.
  int Heard(int64_t b, int64_t t) const { return recipe_.peaked ? heard_[b * frames_ + t] : -1; }
  int Expected(int64_t b, int64_t u) const {
    return recipe_.peaked && !frame_rows_ ? Label(b, u) : -1;
  }

  // Host rows of normal noise. Each is cut from a random place in one pool, which is as good here
  // as drawing every element, and much quicker.
  Tensor Noise(const Shape& shape, float scale) {
    Tensor noise = HostTensor(shape, DType::kFloat32);
    const int64_t width = shape[shape.rank() - 1];
    std::vector<int> starts(shape.elements() / width);
    for (int& start : starts) start = static_cast<int>(random_() % kNoiseStarts);
    const int64_t rows = std::ssize(starts) / shape[0];
    ParallelFor(shape[0], [&](int64_t outer, int /*thread*/) {
      for (int64_t row = outer * rows; row < (outer + 1) * rows; ++row) {
        const float* from = &noise_[starts[row]];
        std::transform(from, from + width, noise.as<float>() + row * width,
                       [scale](float value) { return scale * value; });
      }
    });
    return noise;
  }

  Logits MakeLogits() {
    const int64_t outputs = vocabulary_.size;
    const Shape shape = {size_, frames_, positions_, outputs};
    // The host would promise the memory, and then kill the process for using it.
    const int64_t bytes = shape.elements() * SizeOf(recipe_.dtype);
    Require<Error>(backend_.device() != Device{} ||
                       bytes / sysconf(_SC_PAGESIZE) < sysconf(_SC_PHYS_PAGES) / 2,
                   "out of memory: logits {} and their gradient take {} MiB", ToString(shape),
                   bytes >> 19);
    const TensorView logits = Keep(Empty(backend_, shape, recipe_.dtype));
    for (int64_t b = 0; b < size_; ++b) {
      const Tensor rows = Noise({frames_, positions_, outputs}, 1);
      for (int64_t cell = 0; recipe_.peaked && cell < frames_ * positions_; ++cell) {
        float* row = rows.as<float>() + cell * outputs;
        const int heard = Heard(b, cell / positions_);
        const int expected = frame_rows_ ? heard : Expected(b, cell % positions_);
        row[vocabulary_.blank] += kBlankVote;
        if (heard >= 0) row[heard] += kVote;
        if (expected >= 0) row[expected] += kVote;
      }
      backend_.Copy(logits.Slice(0, b, b + 1).Reshaped(rows.shape),
                    Place(backend_, rows, DType::kFloat32));
    }
    return {logits};
  }

  // A token's row of the weight is its code. The encoder votes by writing that code's signs to the
  // first half of the hidden units, and the predictor to the second.
  void Vote(int token, const TensorView& weight, int begin, int end, float* hidden) const {
    constexpr float kDrive = 4;
    if (token < 0) return;
    const float* code = weight.as<float>() + int64_t{token} * recipe_.hidden;
    for (int h = begin; h < end; ++h) hidden[h] += std::copysign(kDrive, code[h]);
  }

  // The weight's scale at which half of the hidden units cast kVote.
  float PeakedScale() const {
    constexpr float kMeanMagnitude = 0.8F;
    // Half of activation(kDrive) - activation(-kDrive), for ReLU, tanh and sigmoid.
    constexpr std::array<float, 3> kSwing = {2, 1, 0.48F};
    return 2 * kVote /
           (kMeanMagnitude * kSwing[static_cast<int>(recipe_.activation)] * recipe_.hidden);
  }

  Joint MakeJoint() {
    const int hidden = recipe_.hidden;
    const bool peaked = recipe_.peaked;
    // An untrained layer has the variance of PyTorch's initialisation.
    const float scale = peaked ? PeakedScale() : 1 / std::sqrt(3.0F * hidden);
    const Tensor weight = Noise({vocabulary_.size, hidden}, scale);
    const Tensor bias = Noise({1, vocabulary_.size}, scale);
    const Tensor encoder = Noise({size_, frames_, hidden}, peaked ? 0.5F : 1);
    const Tensor predictor = Noise({size_, positions_, hidden}, peaked ? 0.5F : 1);
    if (peaked) bias.as<float>()[vocabulary_.blank] += kBlankVote;
    for (int64_t row = 0; row < size_ * frames_; ++row) {
      Vote(Heard(row / frames_, row % frames_), weight, 0, frame_rows_ ? hidden : hidden / 2,
           encoder.as<float>() + row * hidden);
    }
    for (int64_t row = 0; row < size_ * positions_; ++row) {
      Vote(Expected(row / positions_, row % positions_), weight, hidden / 2, hidden,
           predictor.as<float>() + row * hidden);
    }
    return {.encoder = Upload(encoder),
            .predictor = Upload(predictor),
            .weight = Upload(weight),
            .bias = Upload(bias.Reshaped({vocabulary_.size})),
            .activation = recipe_.activation};
  }

  Backend& backend_;
  const Recipe& recipe_;
  bool frame_rows_;
  Vocabulary vocabulary_;
  int64_t size_;
  int64_t frames_ = 0;
  int64_t labels_ = 0;
  int64_t positions_ = 0;
  std::mt19937_64 random_;
  std::vector<float> noise_;
  std::vector<int> heard_;  // [B, T]: the label spoken in each frame, or -1.
  Batch batch_;
};

}  // namespace

Batch MakeBatch(Backend& backend, const Loss& loss, const Recipe& recipe) {
  return Maker(backend, loss, recipe).Make();
}

std::vector<LossOptions> EveryTopology(const LossOptions& base) {
  std::vector<LossOptions> all;
  for (const OptionInfo& option : ListOptions()) {
    if (option.name != "topology") continue;
    for (const std::string_view name : Split(option.value, "|")) {
      LossOptions& options = all.emplace_back(base);
      options.topology_template.reset();
      options.topology = name;
      if (name == "tdt") options.durations = {0, 1, 2, 3, 4};
      if (name == "multi-blank") options.big_blank_durations = {2, 4, 8};
    }
  }
  return all;
}

}  // namespace treadle::tools
