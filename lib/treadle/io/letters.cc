#include "treadle/io/letters.h"

#include <algorithm>
#include <optional>

#include "treadle/base/error.h"
#include "treadle/base/text.h"
#include "treadle/io/scripts.h"
#include "treadle/io/unicode.h"
#include "treadle/io/words.h"

namespace treadle {
namespace {

using Labels = std::vector<int>;

std::string_view AsciiFor(char32_t mark) {
  if (IsOneOf(mark, U"'‘’‚‛‹›")) return "'";
  if (IsOneOf(mark, U"“”„‟«»")) return "\"";
  return IsOneOf(mark, U"\u2010\u2011") ? "-" : "";
}

class Respeller {
 public:
  // Nothing is trained on the last character for private use, so it shows the unknown token.
  explicit Respeller(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {
    const Labels probe = Try("\U0010FFFD").value_or(Labels());
    if (!probe.empty() && !ByteOf(tokenizer.tokens().at(probe.back()))) unknown_ = probe.back();
  }

  Labels Encode(std::string_view text) const {
    if (std::optional<Labels> labels = Known(text)) return *std::move(labels);
    CheckTranscript(text);
    const std::string tidy = Respaced(text);
    std::string folded;
    for (const std::string_view word : Split(tidy)) {
      for (const std::string_view letter : Fold(word)) folded += letter;
      folded += ' ';
    }
    folded = Respaced(folded);
    return tokenizer_.Encode(folded == tidy ? text : folded);
  }

  // Tokenizers give no offsets. But however a text is cut into tokens, their names come to as many
  // bytes as those of its words, or its letters, spelled apart. So bytes are counted off.
  std::vector<Letter> Place(std::string_view text) const {
    const Labels labels = Encode(text);
    std::vector<int> owners;  // Each byte's position.
    for (int position = 0; const int label : labels) {
      owners.insert(owners.end(), Bytes({label}), position++);
    }
    std::vector<Letter> letters;
    const std::string tidy = Respaced(text);
    std::span<const int> rest = owners;
    for (const std::string_view word : Split(tidy)) {
      const std::vector<std::string_view> folded = Fold(word);
      std::string joined;
      for (const std::string_view letter : folded) joined += letter;
      const size_t bytes = Bytes(Try(joined).value_or(Labels()));
      if (bytes > rest.size()) return {};
      if (!letters.empty()) letters.push_back({" "});
      PlaceWord(word, folded, labels, rest.first(bytes), letters);
      rest = rest.subspan(bytes);
    }
    return rest.empty() ? letters : std::vector<Letter>();
  }

 private:
  // Some tokenizers have no unknown token, and throw.
  std::optional<Labels> Try(std::string_view text) const {
    try {
      return tokenizer_.Encode(text);
    } catch (const InvalidArgument&) {
      return std::nullopt;
    }
  }

  std::optional<Labels> Known(std::string_view text) const {
    std::optional<Labels> labels = Try(text);
    return labels && std::ranges::count(*labels, unknown_) == 0 ? labels : std::nullopt;
  }

  // What stands for each letter of the word. One such as "[noise]" may be a token as a whole.
  std::vector<std::string_view> Fold(std::string_view word) const {
    const bool known = Known(word).has_value();
    std::vector<std::string_view> letters;
    while (!word.empty()) {
      std::string_view& letter = letters.emplace_back(PopGrapheme(word));
      if (known || !IsPunctuation(FirstLetter(letter)) || Known(letter)) continue;
      letter = AsciiFor(FirstLetter(letter));
      if (!letter.empty() && Known(letter)) continue;
      const char32_t next = FirstLetter(word);
      const bool parts =
          letter != "'" && !IsUnspaced(next) && (!IsPunctuation(next) || IsOpening(next));
      letter = parts ? " " : "";
    }
    return letters;
  }

  // Of the tokens' names, without their spaces.
  size_t Bytes(const Labels& labels) const {
    size_t bytes = 0;
    for (const int label : labels) {
      const std::string& name = tokenizer_.tokens().at(label);
      const bool one = label == unknown_ || ByteOf(name);
      bytes += one ? 1 : Replaced(Replaced(name, "▁", ""), " ", "").size();
    }
    return bytes;
  }

  void PlaceWord(std::string_view word, std::span<const std::string_view> folded,
                 const Labels& labels, std::span<const int> owners,
                 std::vector<Letter>& letters) const {
    for (size_t at = 0; const std::string_view letter : folded) {
      Letter& placed = letters.emplace_back(Letter{std::string(PopGrapheme(word))});
      const Labels alone = Try(letter).value_or(Labels());
      const size_t bytes = Bytes(alone);
      if (bytes == 0 || owners.empty()) continue;
      // A run of unknown letters may be one label.
      const bool fused = at == owners.size() || (at > 0 && bytes == 1 && alone.back() == unknown_ &&
                                                 labels[owners[at]] != unknown_);
      placed.position = owners[fused ? at - 1 : at];
      if (!fused) at = std::min(at + bytes, owners.size());
      placed.labels = owners[at - 1] + 1 - placed.position;
    }
  }

  const Tokenizer& tokenizer_;
  int unknown_ = -1;
};

}  // namespace

std::vector<int> LabelsOf(const Tokenizer& tokenizer, std::string_view text) {
  return Respeller(tokenizer).Encode(text);
}

std::vector<Letter> LettersOf(const Tokenizer& tokenizer, std::string_view text) {
  return Respeller(tokenizer).Place(text);
}

}  // namespace treadle
