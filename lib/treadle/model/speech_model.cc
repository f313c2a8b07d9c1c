#include "treadle/model/speech_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "treadle/base/check.h"
#include "treadle/base/text.h"
#include "treadle/io/letters.h"
#include "treadle/io/unicode.h"
#include "treadle/io/words.h"
#include "treadle/model/checkpoint.h"
#include "treadle/model/parakeet.h"

namespace treadle {
namespace {

Vocabulary VocabularyOf(const nn::Parameters& parameters, const LossOptions& loss) {
  Require<OptionError>(loss.blank.has_value(), "the model's loss options lack the blank");
  return MakeVocabulary(MakeTopology(loss), parameters.at("joint.out.weight").rows(), *loss.blank);
}

}  // namespace

Vocabulary SpeechModel::vocabulary() const { return VocabularyOf(*parameters, loss); }

double SpeechModel::frame_shift() const {
  return front_end.frame_shift() * network->encoder().subsampling();
}

Tensor SpeechModel::Features(const ManifestRow& row) const {
  if (!row.problem.empty()) throw InvalidArgument(row.problem);
  Tensor features = row.samples
                        ? front_end.Compute(*row.samples)
                        : front_end.Compute(ReadAudio(row.audio, front_end.options().sample_rate));
  Require(features.shape[0] > 0, "the audio is shorter than one frame of {} s",
          front_end.frame_shift());
  return features;
}

std::vector<int> SpeechModel::Labels(const ManifestRow& row, const Vocabulary& vocabulary) const {
  if (!row.problem.empty()) throw InvalidArgument(row.problem);
  Require(row.tokens || row.text, R"(it has neither "text" nor "tokens")");
  Require(row.tokens || tokenizer, R"(the model has no tokenizer, so the row needs "tokens")");
  std::vector<int> labels = row.tokens ? *row.tokens : LabelsOf(*tokenizer, *row.text);
  for (const int label : labels) {
    if (label < 0 || label >= vocabulary.tokens) {
      Fail("it has the token {}, but the model's are 0 to {}", label, vocabulary.tokens - 1);
    }
    if (label <= vocabulary.blank && label >= vocabulary.blank - vocabulary.big_blanks) {
      Fail("it has the token {}, which is a blank", label);
    }
  }
  if (row.tokens && row.text && tokenizer) {
    const std::string spelled = Text(labels);
    if (spelled != Respaced(*row.text) && spelled != Text(LabelsOf(*tokenizer, *row.text)) &&
        spelled != Text(tokenizer->Encode(*row.text))) {
      Fail(R"(its "tokens" spell "{}", which is not its "text")", Excerpt(spelled));
    }
  }
  return labels;
}

std::vector<Letter> SpeechModel::Written(const ManifestRow& row) const {
  if (row.tokens || !row.text || !tokenizer) return {};
  return LettersOf(*tokenizer, *row.text);
}

std::string SpeechModel::Text(std::span<const int> labels) const {
  return tokenizer ? tokenizer->Decode(labels) : fmt::format("{}", fmt::join(labels, " "));
}

void SpeechModel::SetLoss(const LossOptions& options) {
  const Topology own = MakeTopology(loss);
  const Topology other = MakeTopology(options);
  Require<OptionError>(own.durations == other.durations,
                       "the topology reads {} duration outputs, but the model has {}",
                       other.durations, own.durations);
  Require<OptionError>(own.frame_rows || !other.frame_rows,
                       "the topology takes one row per frame, but the model has a predictor");
  Require<OptionError>(!own.frame_rows || other.frame_rows,
                       "the topology needs a predictor, but the model has none");
  const Vocabulary before = vocabulary();
  const Vocabulary after = VocabularyOf(*parameters, options);
  Require<OptionError>(after.blank == before.blank, "blank is {}, but the model's is {}",
                       after.blank, before.blank);
  Require<OptionError>(after.big_blanks == before.big_blanks,
                       "the topology reads {} big blanks, but the model has {}", after.big_blanks,
                       before.big_blanks);
  Require<OptionError>(options.hat == loss.hat && options.log_probs == loss.log_probs,
                       "hat and log_probs would change what the model's outputs mean");
  for (const auto list : {&LossOptions::durations, &LossOptions::big_blank_durations}) {
    if (!(options.*list) || !(loss.*list) || options.*list == loss.*list) continue;
    Fail<OptionError>("the durations are {}, but the model's are {}",
                      fmt::join(*(options.*list), ","), fmt::join(*(loss.*list), ","));
  }
  loss = options;
}

SpeechModel LoadModel(Backend& backend, const std::string& folder, const ModelOptions& options) {
  Require<OptionError>(
      !options.dtype || options.dtype == DType::kFloat32 || options.dtype == DType::kBFloat16,
      "a model's dtype is float32 or bfloat16");
  const bool hub_name = std::ranges::count(folder, '/') == 1 && Split(folder, "/").size() == 2 &&
                        !folder.starts_with('.');
  Require(std::filesystem::is_directory(folder), "{} is not a folder{}", folder,
          hub_name ? "; if it is a name on the hub, fetch it first, with `hf download NAME "
                     "--local-dir FOLDER`"
                   : "");
  if (auto parakeet = LoadParakeet(backend, folder, options)) return *std::move(parakeet);
  return LoadCheckpoint(backend, folder, options);
}

nn::Sequences PackFeatures(std::span<const Tensor> features) {
  Require(!features.empty(), "the batch has no utterances");
  nn::Packing packing;
  for (const Tensor& one : features) packing.Append(one.shape[0]);
  const int64_t width = features[0].shape[1];
  const Tensor packed = HostTensor({packing.rows(), width}, DType::kFloat32);
  for (auto* out = packed.as<float>(); const Tensor& one : features) {
    Require(one.dtype == DType::kFloat32 && one.device == Device{} && one.contiguous() &&
                one.shape == Shape{one.shape[0], width},
            "features are {} {} on {}; expected contiguous float32 [frames, {}] on the host",
            NameOf(one.dtype), ToString(one.shape), ToString(one.device), width);
    out = std::copy_n(one.as<float>(), one.elements(), out);
  }
  return {{packed}, packing};
}

nn::Sequences ToDevice(const nn::Tape& tape, const nn::Sequences& features) {
  return {tape.Input(features.rows.value), features.packing};
}

}  // namespace treadle
