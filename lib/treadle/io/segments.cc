#include "treadle/io/segments.h"

#include <algorithm>

#include "treadle/base/check.h"
#include "treadle/io/unicode.h"

namespace treadle {
namespace {

constexpr std::string_view kWordStart = "▁";

bool MarksSpace(std::string_view token) {
  return token.starts_with(kWordStart) || token.ends_with(kWordStart) || token.starts_with(' ') ||
         token == "<space>" || ByteOf(token) == ' ';
}
bool Continues(std::string_view token) { return token.size() > 2 && token.starts_with("##"); }
bool IsBar(std::string_view token) { return token == "|"; }

std::vector<std::string> Spell(const TokenTable& tokens) {
  const bool spaces = std::ranges::any_of(tokens, MarksSpace);
  const bool bars =
      !spaces && std::ranges::none_of(tokens, Continues) && std::ranges::any_of(tokens, IsBar);
  std::vector<std::string> spellings;
  for (const std::string& token : tokens) {
    if (const std::optional<char> byte = ByteOf(token)) {
      spellings.emplace_back(1, *byte);
    } else if (spaces) {
      spellings.push_back(token == "<space>" ? " " : Replaced(token, kWordStart, " "));
    } else if (bars) {
      spellings.push_back(IsBar(token) ? " " : token);
    } else {
      spellings.push_back(Continues(token) ? token.substr(2) : " " + token);
    }
  }
  return spellings;
}

bool IsSpace(char32_t letter) { return letter <= U' ' || letter == U'\u3000'; }

// Chinese characters and kana, which are written without spaces.
bool IsUnspaced(char32_t letter) {
  return (letter >= 0x3040 && letter <= 0x30FF) || (letter >= 0x3400 && letter <= 0x9FFF) ||
         (letter >= 0xF900 && letter <= 0xFAFF) || (letter >= 0x20000 && letter <= 0x3FFFF);
}

bool IsPunctuation(char32_t letter) {
  constexpr std::u32string_view kMarks = U",.!?;:)，。、！？；：）》」』”’…";
  return kMarks.find(letter) != std::u32string_view::npos;
}

// Adds a token's labels and confidence to a word, once, and its time if it is `spoken`.
void Absorb(Segment& word, const Segment& token, bool spoken) {
  if (spoken) word.frames = std::max(word.frames, token.frame + token.frames - word.frame);
  if (token.position < word.position + word.labels) return;
  ++word.labels;
  word.skipped += token.skipped;
  word.confidence = std::min(word.confidence, token.confidence);
}

void AddSkippedFrames(std::vector<Segment>& runs, const AlignedArc& arc, int position) {
  if (runs.empty() || runs.back().position != position ||
      runs.back().frame + runs.back().frames != arc.frame) {
    runs.push_back({.position = position, .frame = arc.frame, .confidence = arc.confidence});
  }
  runs.back().frames += arc.frames;
  runs.back().confidence = std::min(runs.back().confidence, arc.confidence);
}

}  // namespace

void CheckFrameShift(std::optional<double> frame_shift) {
  const double seconds = frame_shift.value_or(1);
  Require<OptionError>(seconds > 0 && seconds <= 3600,
                       "frame_shift is {}; expected the seconds per frame, such as 0.04", seconds);
}

Segmenter::Segmenter(TokenTable tokens) : tokens_(std::move(tokens)), spellings_(Spell(tokens_)) {}

Segments Segmenter::Cut(const Alignment& alignment) const {
  Segments segments;
  std::vector<Segment>& tokens = segments.tokens;
  for (const AlignedArc& arc : alignment.arcs) {
    const int position = static_cast<int>(tokens.size());
    if (arc.advances) {
      const bool named =
          arc.unit >= 0 && arc.unit < std::ssize(tokens_) && !tokens_[arc.unit].empty();
      Require(named || tokens_.empty(),
              "the token table has no token with id {}, the label at position {}", arc.unit,
              position);
      tokens.push_back({.text = named ? tokens_[arc.unit] : std::to_string(arc.unit),
                        .position = position,
                        .labels = 1,
                        .skipped = arc.emits ? 0 : 1,
                        .unit = arc.unit,
                        .frame = arc.frame,
                        .frames = std::max(1, arc.frames),
                        .confidence = arc.confidence});
    } else if (arc.unit < 0 && arc.frames > 0) {
      AddSkippedFrames(segments.skipped_frames, arc, position);
    } else if (position > 0 && arc.unit == tokens.back().unit) {
      tokens.back().frames = std::max(1, arc.frame + arc.frames - tokens.back().frame);
    }
  }
  if (!tokens_.empty()) segments.words = Words(tokens);
  return segments;
}

// It works on the running text, because a letter can span tokens and a token can span words.
std::vector<Segment> Segmenter::Words(const std::vector<Segment>& tokens) const {
  std::string text;
  std::vector<const Segment*> owners;  // One per byte.
  for (const Segment& token : tokens) {
    text += spellings_[token.unit];
    owners.resize(text.size(), &token);
  }
  std::vector<Segment> words;
  bool open = false;
  bool unspaced = false;  // Of the last letter that is not punctuation.
  for (std::string_view rest = text; !rest.empty();) {
    const size_t begin = text.size() - rest.size();
    const char32_t letter = PopLetter(rest);
    const size_t end = text.size() - rest.size();
    if (IsSpace(letter)) {
      open = false;
      continue;
    }
    const Segment& first = *owners[begin];
    if (!IsPunctuation(letter)) {
      if (open && owners[begin - 1] != &first && (unspaced || IsUnspaced(letter))) open = false;
      unspaced = IsUnspaced(letter);
    }
    if (!open) {
      words.push_back(
          {.position = first.position, .frame = first.frame, .confidence = first.confidence});
      open = true;
    }
    // A model may emit a full stop only after the pause that shows it.
    const bool spoken = words.back().text.empty() || !IsPunctuation(letter);
    words.back().text += Printable(std::string_view(text).substr(begin, end - begin));
    for (size_t byte = begin; byte < end; ++byte) Absorb(words.back(), *owners[byte], spoken);
  }
  return words;
}

}  // namespace treadle
