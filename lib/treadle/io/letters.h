// A transcript as its user wrote it, and the labels that a model has for it. Not installed.
#pragma once

#include <string_view>
#include <vector>

#include "treadle/io/segments.h"
#include "treadle/io/tokenizer.h"

namespace treadle {

/// Tokenizer::Encode(), but punctuation that the tokenizer lacks is not a label. A typographic
/// quote or hyphen becomes the ASCII one if it has that. Other marks are left out.
std::vector<int> LabelsOf(const Tokenizer& tokenizer, std::string_view text);

/// Each letter of the text, with its place among LabelsOf() and one space between each two words.
/// Empty if the tokenizer spells words in another way together than apart.
std::vector<Letter> LettersOf(const Tokenizer& tokenizer, std::string_view text);

}  // namespace treadle
