#include "treadle/model/train.h"

#include <algorithm>

#include "treadle/base/check.h"
#include "treadle/io/input_file.h"
#include "treadle/model/local_network.h"
#include "treadle/model/trainer.h"

namespace treadle {
namespace {

constexpr int kMaxLabels = 1 << 20;

void CheckOptions(const TrainOptions& options) {
  ForEachNetworkSetting(options.network, CheckSetting);
  ForEachTrainingSetting(options, CheckSetting);
  const int64_t weights = LayerWeights(options.network);
  Require<OptionError>(weights <= 1 << 30,
                       "width, layers and kernel make {} weights; the limit is 2^30", weights);
  Require<OptionError>(!options.loss.blank,
                       "blank is of no use: training puts it after the labels");
  Require<OptionError>(!options.loss.log_probs, "log_probs is of no use: the joint gives logits");
  Require<OptionError>(!options.loss.zero_infinity,
                       "zero_infinity is of no use: training leaves out rows that have no path");
  MakeTopology(options.loss);
}

TokenizerKind ChooseTokenizer(std::span<const ManifestRow> rows, const TrainOptions& options) {
  if (!options.tokenizer.empty()) return TokenizerKind::kSentencePiece;
  const bool text = std::ranges::any_of(rows, [](auto& row) { return row.text && !row.tokens; });
  const bool ids = std::ranges::any_of(rows, [](auto& row) { return row.tokens.has_value(); });
  return ids && !text ? TokenizerKind::kNone : TokenizerKind::kCharacters;
}

// How many labels the rows use. For characters it lists them.
int FindLabels(ModelConfig& config, std::initializer_list<const UsableRows*> sets) {
  std::vector<std::string_view> texts;
  int labels = 1;
  for (const UsableRows* set : sets) {
    for (const ManifestRow& row : set->rows) {
      if (row.text) texts.emplace_back(*row.text);
      for (const int token : row.tokens.value_or(std::vector<int>())) {
        if (token >= kMaxLabels) Fail("{}", row.Blame("a token is past the limit of 2^20"));
        labels = std::max(labels, token + 1);
      }
    }
  }
  if (config.tokenizer == TokenizerKind::kNone) return labels;
  config.characters = CharactersOf(texts);
  return static_cast<int>(config.characters.size());
}

// A row of outputs has the labels, any big blanks, the blank, and then any durations.
void LayOutOutputs(ModelConfig& config, int labels) {
  const Topology topology = MakeTopology(config.loss);
  const int blank = labels + MakeVocabulary(topology, 2 * kMaxLabels, -1).big_blanks;
  config.loss.blank = blank;
  config.outputs = blank + 1 + topology.durations;
}

}  // namespace

TrainStatus Train(Backend& backend, std::span<const ManifestRow> training,
                  std::span<const ManifestRow> validation, const std::string& folder,
                  const TrainOptions& options, const TrainObserver& observer) {
  CheckOptions(options);
  Require(!training.empty(), "there are no rows to train on");
  ModelConfig config = {.features = options.features,
                        .network = options.network,
                        .loss = options.loss,
                        .tokenizer = ChooseTokenizer(training, options)};
  // If skipping a label costs nothing, the loss falls to 0 and the model learns no labels.
  if (config.loss.topology == "bypass" || config.loss.topology == "target-robust") {
    config.loss.skip_token_penalty = config.loss.skip_token_penalty.value_or(-5);
  }
  // If skipping a frame costs nothing, it learns little about the blank, and repeats words.
  if (config.loss.topology == "star" || config.loss.topology == "target-robust") {
    config.loss.skip_frame_penalty = config.loss.skip_frame_penalty.value_or(-1);
  }
  std::string pieces_file;
  std::shared_ptr<const Tokenizer> pieces;
  if (config.tokenizer == TokenizerKind::kSentencePiece) {
    pieces_file = ReadFile(options.tokenizer);
    pieces = SentencePieceTokenizer(pieces_file, InputName(options.tokenizer));
  }
  const FrontEnd front_end(options.features);
  const bool needs_text = config.tokenizer == TokenizerKind::kCharacters;
  UsableRows learned(training, needs_text, front_end, observer.on_bad_row);
  UsableRows held_out(validation, needs_text, front_end, observer.on_bad_row);
  LayOutOutputs(config, pieces ? static_cast<int>(pieces->tokens().size())
                               : FindLabels(config, {&learned, &held_out}));

  const SpeechModel model = MakeModel(
      backend, config, pieces, {.seed = static_cast<uint64_t>(options.seed)}, options.dropout);
  Dataset validation_set(std::move(held_out), model, options.cache_bytes, observer.on_bad_row);
  Dataset training_set(std::move(learned), model,
                       options.cache_bytes - validation_set.cached_bytes(), observer.on_bad_row);
  const uint64_t data =
      validation_set.Fingerprint(training_set.Fingerprint(AddToChecksum(0, pieces_file)));
  RunFolder run(folder, FormatConfig(config, options, fmt::format("{:016x}", data)), pieces_file,
                options);
  return Trainer(model, training_set, validation_set, run, options, observer).Run();
}

}  // namespace treadle
