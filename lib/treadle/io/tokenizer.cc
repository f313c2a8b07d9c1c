#include "treadle/io/tokenizer.h"

#include <set>
#include <unordered_map>

#include "treadle/base/check.h"
#include "treadle/base/library_path.h"
#include "treadle/io/pieces/plugin.h"
#include "treadle/io/unicode.h"
#include "treadle/io/words.h"

namespace treadle {
namespace {

// Calls `visit` with the bytes of each code point, once the spaces are tidied.
template <class Visitor>
void ForEachLetter(std::string_view text, Visitor&& visit) {
  CheckTranscript(text);
  const std::string tidy = Respaced(text);
  for (std::string_view rest = tidy; !rest.empty();) visit(std::string(PopLetterBytes(rest)));
}

class Characters final : public Tokenizer {
 public:
  explicit Characters(TokenTable characters) : characters_(std::move(characters)) {
    for (int id = 0; const std::string& letter : characters_) ids_[letter] = id++;
  }

  const TokenTable& tokens() const override { return characters_; }

  std::vector<int> Encode(std::string_view text) const override {
    std::vector<int> labels;
    const std::string missing = Spell(text, labels);
    if (missing.empty()) return labels;
    // The model may have its accents in the other form.
    for (const NormalForm form : {NormalForm::kComposed, NormalForm::kDecomposed}) {
      if (Spell(InForm(text, form), labels).empty()) return labels;
    }
    Fail("the model has no character '{}'", Printable(missing));
  }

  std::string Decode(std::span<const int> labels) const override {
    std::string text;
    for (const int label : labels) text += characters_.at(label);
    return Respaced(text);
  }

 private:
  // Returns the first letter that the model lacks, if any.
  std::string Spell(std::string_view text, std::vector<int>& labels) const {
    std::string missing;
    labels.clear();
    ForEachLetter(text, [&](const std::string& letter) {
      const auto found = ids_.find(letter);
      if (found != ids_.end()) return labels.push_back(found->second);
      if (missing.empty()) missing = letter;
    });
    return missing;
  }

  TokenTable characters_;
  std::unordered_map<std::string, int> ids_;
};

const PiecesPlugin& Plugin() {
  static const PiecesPlugin* const kPlugin = reinterpret_cast<decltype(&TreadlePiecesPlugin)>(
      LoadIsolated("libtreadle_pieces.so", "TreadlePiecesPlugin"))();
  return *kPlugin;
}

class Pieces final : public Tokenizer {
 public:
  Pieces(std::string_view model, std::string_view source) {
    const auto add = [](void* to, std::string_view piece) {
      static_cast<TokenTable*>(to)->emplace_back(piece);
    };
    if (!model.empty()) processor_.reset(Plugin().load(model, {add, &pieces_}));
    Require(processor_ != nullptr, "{} is not a SentencePiece model", source);
  }

  const TokenTable& tokens() const override { return pieces_; }

  std::vector<int> Encode(std::string_view text) const override {
    CheckTranscript(text);
    const std::string bytes = Convert(Plugin().encode, text);
    std::vector<int> labels(bytes.size() / sizeof(int));
    bytes.copy(reinterpret_cast<char*>(labels.data()), bytes.size());
    return labels;
  }

  std::string Decode(std::span<const int> labels) const override {
    return Respaced(Convert(Plugin().decode,
                            {reinterpret_cast<const char*>(labels.data()), labels.size_bytes()}));
  }

 private:
  std::string Convert(PiecesPlugin::Convert convert, std::string_view from) const {
    const auto keep = [](void* to, std::string_view bytes) {
      *static_cast<std::string*>(to) = bytes;
    };
    std::string result;
    if (!convert(processor_.get(), from, {keep, &result})) Fail("SentencePiece failed: {}", result);
    return result;
  }

  std::unique_ptr<void, decltype(PiecesPlugin::release)> processor_{nullptr, Plugin().release};
  TokenTable pieces_;
};

}  // namespace

TokenTable CharactersOf(std::span<const std::string_view> texts) {
  std::set<std::string> letters = {" "};
  for (const std::string_view text : texts) {
    ForEachLetter(text, [&](const std::string& letter) { letters.insert(letter); });
  }
  return {letters.begin(), letters.end()};
}

std::unique_ptr<Tokenizer> CharacterTokenizer(TokenTable characters) {
  return std::make_unique<Characters>(std::move(characters));
}

std::unique_ptr<Tokenizer> SentencePieceTokenizer(std::string_view model, std::string_view source) {
  return std::make_unique<Pieces>(model, source);
}

}  // namespace treadle
