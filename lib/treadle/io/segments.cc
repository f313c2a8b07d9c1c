#include "treadle/io/segments.h"

#include <algorithm>
#include <cmath>

#include "treadle/base/check.h"
#include "treadle/io/scripts.h"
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

bool StartsUnspaced(std::string_view token) { return IsUnspaced(FirstLetter(token)); }

// For a table that marks no spaces but has Chinese or Japanese, whose single letters run together.
std::string SpellUnspaced(const std::string& token, bool continuations) {
  std::string_view rest = token;
  const char32_t first = PopLetter(rest);
  if (IsUnspaced(first) || (rest.empty() && (!continuations || IsSilent(first)))) return token;
  return " " + token + (continuations ? "" : " ");
}

std::vector<std::string> Spell(const TokenTable& tokens) {
  const auto any = [&](const auto& test) { return std::ranges::any_of(tokens, test); };
  const bool continuations = any(Continues);
  // NeMo rewrites SentencePiece's tokens with ##, all but the lone mark.
  const bool spaces = any([&](std::string_view token) {
    return MarksSpace(token) && !(continuations && token == kWordStart);
  });
  const bool bars = !spaces && !continuations && any(IsBar);
  const bool unspaced = any(StartsUnspaced);
  std::vector<std::string> spellings;
  for (const std::string& token : tokens) {
    if (const std::optional<char> byte = ByteOf(token)) {
      spellings.emplace_back(1, *byte);
    } else if (spaces || token.empty() || token == kWordStart) {
      spellings.push_back(token == "<space>" ? " " : Replaced(token, kWordStart, " "));
    } else if (bars) {
      spellings.push_back(IsBar(token) ? " " : token);
    } else if (Continues(token)) {
      spellings.push_back(token.substr(2));
    } else {
      spellings.push_back(unspaced ? SpellUnspaced(token, continuations) : " " + token);
    }
  }
  return spellings;
}

// Where each word starts, and then the end. Every word has a letter with a label.
std::vector<int> WordStarts(std::span<const Letter> letters) {
  const auto code = [&](int at) { return FirstLetter(letters[at].text); };
  std::vector<int> starts;
  int labelled = -1;  // The last letter that has a label,
  int spoken = -1;    // the last such that is not punctuation,
  int space = -1;     // and the last space and dash.
  int dash = -1;
  for (int at = 0; at < std::ssize(letters); ++at) {
    const char32_t letter = code(at);
    if (IsSpace(letter)) space = at;
    if (letter == U'—') dash = at;
    if (space == at || letters[at].labels == 0) continue;
    if (starts.empty()) {
      starts.push_back(0);
    } else if (space > labelled) {
      const bool opened = space - 2 > labelled && IsOpening(code(space - 1)) &&
                          IsSpace(code(space - 2));  // As in "« mot".
      starts.push_back(opened ? space - 1 : space + 1);
    } else if (spoken >= starts.back() && !IsSilent(letter) && letter != U'々' &&
               letters[at].position >= letters[spoken].position + letters[spoken].labels &&
               (dash > spoken || IsUnspaced(letter) || IsUnspaced(code(spoken)))) {
      starts.push_back(at);
      while (IsOpening(code(starts.back() - 1))) --starts.back();
    }
    labelled = at;
    if (!IsSilent(letter)) spoken = at;
  }
  starts.push_back(static_cast<int>(letters.size()));
  return starts;
}

// A model may emit a full stop only after the pause that shows it, and a quote before one. So a
// word's time is that of its other letters, if it has any.
Segment Word(std::span<const Letter> letters, std::span<const Segment> tokens) {
  const auto space = [](const Letter& letter) { return IsSpace(FirstLetter(letter.text)); };
  while (space(letters.front())) letters = letters.subspan(1);
  while (space(letters.back())) letters = letters.first(letters.size() - 1);
  std::span<const Segment> all;
  std::span<const Segment> spoken;
  std::string text;
  for (const Letter& letter : letters) {
    text += letter.text;
    if (letter.labels == 0) continue;
    Require(letter.position >= 0 && letter.position + letter.labels <= std::ssize(tokens),
            "the written text has more labels than the alignment's {}", tokens.size());
    const auto own = tokens.subspan(letter.position, letter.labels);
    all = {all.empty() ? own.begin() : all.begin(), own.end()};
    if (IsSilent(FirstLetter(letter.text))) continue;
    spoken = {spoken.empty() ? own.begin() : spoken.begin(), own.end()};
  }
  if (spoken.empty()) spoken = all.first(1);
  Segment word = {.text = Printable(text),
                  .position = all[0].position,
                  .labels = static_cast<int>(all.size()),
                  .frame = spoken[0].frame,
                  .confidence = std::ranges::min(all, {}, &Segment::confidence).confidence};
  for (const Segment& token : all) word.skipped += token.skipped;
  for (const Segment& token : spoken) {
    word.frames = std::max(word.frames, token.frame + token.frames - word.frame);
  }
  return word;
}

std::vector<Segment> Words(std::span<const Letter> letters, std::span<const Segment> tokens) {
  const std::vector<int> starts = WordStarts(letters);
  std::vector<Segment> words;
  for (size_t index = 0; index + 1 < starts.size(); ++index) {
    const int first = starts[index];
    words.push_back(Word(letters.subspan(first, starts[index + 1] - first), tokens));
    words.back().spaced = first == 0 || IsSpace(FirstLetter(letters[first - 1].text));
  }
  return words;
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

double Seconds(double frame, double frame_shift, double offset) {
  return std::round((offset + frame * frame_shift) * 1e9) / 1e9;
}

Segmenter::Segmenter(TokenTable tokens) : tokens_(std::move(tokens)), spellings_(Spell(tokens_)) {}

Segments Segmenter::Cut(const Alignment& alignment, std::span<const Letter> written) const {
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
  if (tokens_.empty() || tokens.empty()) return segments;
  segments.words = written.empty() ? Words(Letters(tokens), tokens) : Words(written, tokens);
  return segments;
}

// It works on the running text, because a letter can span tokens and a token can span words.
std::vector<Letter> Segmenter::Letters(const std::vector<Segment>& tokens) const {
  std::string text;
  std::vector<int> owners;  // Each byte's position.
  for (const Segment& token : tokens) {
    text += spellings_[token.unit];
    owners.resize(text.size(), token.position);
  }
  std::vector<Letter> letters;
  letters.reserve(text.size());
  bool unspaced = false;  // Of the last letter that is not punctuation.
  for (std::string_view rest = text; !rest.empty();) {
    const int first = owners[text.size() - rest.size()];
    const std::string_view letter = PopLetterBytes(rest);
    // Some tables start each Chinese character with a space, which is not written.
    if (letter == " " && unspaced && StartsUnspaced(rest)) continue;
    if (!IsSilent(FirstLetter(letter))) unspaced = StartsUnspaced(letter);
    letters.push_back(
        {std::string(letter), first, owners[text.size() - rest.size() - 1] + 1 - first});
  }
  return letters;
}

}  // namespace treadle
