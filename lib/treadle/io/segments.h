// A best path as timed tokens and words, and the frames that it skips.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "treadle/io/tokens.h"
#include "treadle/loss/alignment.h"

namespace treadle {

/// A token, a word or a run of skipped frames. Seconds() gives its times.
struct Segment {
  std::string text{};  ///< Without a token table, a token's id in digits. Empty for skipped frames.
  int position = 0;    ///< Of its first label; for skipped frames, of the next label.
  int labels = 0;      ///< How many labels it covers,
  int skipped = 0;     ///< and how many of those the path skips.
  int unit = -1;       ///< A token's id, or -1.
  int frame = 0;
  /// At least 1. A token lasts as long as its arc and the repeats that follow it; a word lasts from
  /// its first token's start to its last token's end, punctuation aside.
  int frames = 0;
  float confidence = 0;  ///< The lowest among the arcs that stand for it, repeats aside.
  bool spaced = true;    ///< False for a word that follows the last with no space, as in Chinese.
};

/// A letter of a transcript as it is written, and the labels that stand for it, which may be none.
struct Letter {
  std::string text;
  int position = 0;
  int labels = 0;
};

/// Each list is in the order of the path.
struct Segments {
  std::vector<Segment> tokens;  ///< One per label.
  std::vector<Segment> words;   ///< None without a token table.
  std::vector<Segment> skipped_frames;
};

/// Throws OptionError unless the seconds per frame, if given, are above 0 and at most 3600.
TREADLE_API void CheckFrameShift(std::optional<double> frame_shift);

/// The time of a frame, in whole nanoseconds so that it prints briefly. Frame 0 is at `offset`.
TREADLE_API double Seconds(double frame, double frame_shift, double offset = 0);

/// Cuts alignments into segments. It tells from the table how words are marked: by SentencePiece's
/// U+2581, WordPiece's `##`, a separator token, or not at all.
class TREADLE_API Segmenter {
 public:
  explicit Segmenter(TokenTable tokens = {});

  /// Words are made of `written`, as from SpeechModel::Written(), or else of the tokens' names.
  /// Throws InvalidArgument if there is a table and it lacks one of the labels.
  Segments Cut(const Alignment& alignment, std::span<const Letter> written = {}) const;

 private:
  std::vector<Letter> Letters(const std::vector<Segment>& tokens) const;

  TokenTable tokens_;
  /// Each token as it stands in running text: markers become spaces, and byte tokens their bytes.
  std::vector<std::string> spellings_;
};

}  // namespace treadle
