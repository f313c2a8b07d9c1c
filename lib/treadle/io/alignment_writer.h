// Alignments as text. docs/alignment.md has the columns and fields.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "treadle/io/segments.h"

namespace treadle {

enum class AlignmentFormat { kTsv, kJsonLines, kCtm, kTextGrid, kSrt };

/// "tsv", "jsonl", "ctm", "textgrid" or "srt". Throws OptionError.
TREADLE_API AlignmentFormat ParseAlignmentFormat(std::string_view name);

/// Whether a file of this format holds one utterance only.
inline bool HoldsOneUtterance(AlignmentFormat format) {
  return format == AlignmentFormat::kTextGrid || format == AlignmentFormat::kSrt;
}

struct AlignmentTextOptions {
  AlignmentFormat format = AlignmentFormat::kTsv;
  /// A line per word in place of one per token, or in SRT per phrase. JSON Lines and TextGrid
  /// always have both words and tokens.
  bool words = false;
  TokenTable tokens{};
  std::optional<double> frame_shift{};  ///< Seconds per frame. CTM, TextGrid and SRT need it.
};

class TREADLE_API AlignmentWriter {
 public:
  /// Throws OptionError if the options ask for words or seconds without the means to give them.
  explicit AlignmentWriter(AlignmentTextOptions options);

  /// One utterance's lines. In TextGrid and SRT they are a whole file. Without a path, only JSON
  /// Lines has any. `written` is as for Segmenter::Cut(), and `offset` is the time of frame 0.
  std::string Format(std::string_view id, const Alignment& alignment,
                     std::span<const Letter> written = {}, double offset = 0) const;

 private:
  AlignmentTextOptions options_;
  Segmenter segmenter_;
};

}  // namespace treadle
