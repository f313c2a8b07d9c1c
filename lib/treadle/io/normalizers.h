// The ways in which a tokenizer.json rewrites text before it is spelled. Not installed.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace treadle {

/// It takes valid UTF-8.
using Normalizer = std::function<std::string(const std::string&)>;

/// SentencePiece's compiled rules, in base 64.
Normalizer PrecompiledNormalizer(std::string_view base64);

/// `text` without the white space at the ends that are asked for.
std::string Stripped(std::string_view text, bool left, bool right);

/// `text` with `replacement` for each run of two spaces or more.
std::string WithoutRunsOfSpaces(const std::string& text, const std::string& replacement);

}  // namespace treadle
