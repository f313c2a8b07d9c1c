// The words of a transcript, and the errors in them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "treadle/base/export.h"

namespace treadle {

/// The words, with one space between each two. No-break and ideographic spaces part words too.
TREADLE_API std::string Respaced(std::string_view text);

/// In lower case, with a space for each mark of punctuation but an apostrophe inside a word.
TREADLE_API std::string WithoutCaseAndPunctuation(std::string_view text);

struct TREADLE_API WordErrors {
  int64_t words = 0;  ///< In the references.
  int64_t substitutions = 0;
  int64_t deletions = 0;
  int64_t insertions = 0;

  int64_t errors() const { return substitutions + deletions + insertions; }
  /// Errors per word, or per 1 if there are no words.
  double rate() const;
  WordErrors& operator+=(const WordErrors& other);
};

/// The fewest edits that turn the reference's words into the hypothesis's. It does not matter
/// whether an accent is part of its letter or follows it.
TREADLE_API WordErrors CountWordErrors(std::string_view reference, std::string_view hypothesis);

}  // namespace treadle
