// A checkpoint's config.json. docs/speech.md has the format, which later releases must still read.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "treadle/io/tokens.h"
#include "treadle/model/train_options.h"

namespace treadle {

enum class TokenizerKind { kNone, kCharacters, kSentencePiece };

struct ModelConfig {
  FeatureOptions features{};
  NetworkOptions network{};
  LossOptions loss{};
  int outputs = 0;
  TokenizerKind tokenizer = TokenizerKind::kNone;
  TokenTable characters{};
};

/// `data` is a fingerprint of what the run learns from.
std::string FormatConfig(const ModelConfig& config, const TrainOptions& training,
                         const std::string& data);

/// Those of a loss's options that say what a model's outputs mean, as SetOption() takes them.
TREADLE_API std::map<std::string, std::string> ModelSettings(const LossOptions& loss);

/// Throws InvalidArgument, naming `source`.
ModelConfig ParseConfig(std::string_view text, const std::string& source);

/// How the run that `stored` describes differs from FormatConfig()'s `wanted`, if it does.
/// `any_length` overlooks `steps` and `patience`.
std::optional<std::string> DescribeDifference(std::string_view stored, std::string_view wanted,
                                              bool any_length);

}  // namespace treadle
