// Hugging Face's tokenizer.json: added tokens are cut out, the rest is normalised and split into
// words, and the model spells each word.
#include <algorithm>
#include <array>
#include <optional>

#include "treadle/io/json.h"
#include "treadle/io/normalizers.h"
#include "treadle/io/speller.h"
#include "treadle/io/tokenizer.h"
#include "treadle/io/words.h"

namespace treadle {
namespace {

using Labels = std::vector<int>;

constexpr int kNone = Speller::kNone;
constexpr size_t kMaxGrowth = 64;  // Unicode's own rules make a text 11 times as long at most.

void Support(bool ok, std::string_view part, const Json& value) {
  if (!ok) Fail("its {} is {}, which treadle does not support", part, Excerpt(value.dump()));
}

int IdOf(const Json& id) {
  Support(id.is_number_unsigned() && id.get<uint64_t>() < kMaxTokens, "token's id", id);
  return id.get<int>();
}

Normalizer NormalizerOf(const Json& json) {
  const Json& type = json.at("type");
  if (type == "Precompiled") {
    return PrecompiledNormalizer(json.at("precompiled_charsmap").get<std::string>());
  }
  if (type == "Strip") {
    return [left = json.at("strip_left").get<bool>(), right = json.at("strip_right").get<bool>()](
               const std::string& text) { return Stripped(text, left, right); };
  }
  if (type == "Prepend") {
    return [first = json.at("prepend").get<std::string>()](const std::string& text) {
      return text.empty() ? text : first + text;
    };
  }
  Support(type == "Replace", "normalizer", type);
  const Json& pattern = json.at("pattern");
  const std::string from = pattern.value("String", "");
  Support(!from.empty() || pattern.value("Regex", "") == " {2,}", "normalizer's pattern", pattern);
  return [from, to = json.at("content").get<std::string>()](const std::string& text) {
    return from.empty() ? WithoutRunsOfSpaces(text, to) : Replaced(text, from, to);
  };
}

Speller UnigramSpeller(const Json& model, const TokenTable& pieces) {
  std::vector<double> scores;
  for (const Json& entry : model.at("vocab")) scores.push_back(entry.at(1).get<double>());
  const Json& id = model.at("unk_id");
  Support(id.is_null() || (id.is_number_unsigned() && id.get<uint64_t>() < pieces.size()), "unk_id",
          id);
  Support(scores.size() == pieces.size(), "vocab", model["vocab"]);
  return {pieces,
          std::move(scores),
          {.bytes = model.value("byte_fallback", false),
           .unknown = id.is_null() ? kNone : id.get<int>()}};
}

// Older files have "a b" for ["a", "b"].
std::array<std::string, 2> PartsOf(const Json& merge) {
  if (!merge.is_string()) return merge.get<std::array<std::string, 2>>();
  const auto pair = merge.get<std::string>();
  return {pair.substr(0, pair.find(' ')), pair.substr(pair.find(' ') + 1)};
}

Speller SpellerOf(const Json& model, const TokenTable& pieces) {
  if (model.at("type") == "Unigram") return UnigramSpeller(model, pieces);
  Support(model["type"] == "BPE", "model", model["type"]);
  for (const char* name :
       {"dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"}) {
    const Json value = model.value(name, Json());
    Support(value.is_null() || value == Json("") || value == false || value == 0, name, value);
  }
  const Json& token = model.at("unk_token");
  const auto unknown =
      token.is_string() ? std::ranges::find(pieces, token.get<std::string>()) : pieces.end();
  Speller speller(
      pieces, {},
      {.bytes = model.value("byte_fallback", false),
       .unknown = unknown == pieces.end() ? kNone : static_cast<int>(unknown - pieces.begin()),
       .fuse = model.value("fuse_unk", false)});
  for (const Json& merge : model.at("merges")) {
    const auto [left, right] = PartsOf(merge);
    Support(speller.AddMerge(left, right), "merge", merge);
  }
  return speller;
}

class FromJson final : public Tokenizer {
 public:
  FromJson(const Json& json, std::string_view source) {
    const Json& vocabulary = json.at("model").at("vocab");
    ids_ = MaxIdsFor(std::ssize(vocabulary));
    for (int index = 0; const auto& entry : vocabulary.items()) {
      const bool listed = vocabulary.is_array();
      Name(listed ? index++ : IdOf(entry.value()),
           listed ? entry.value().at(0).get<std::string>() : entry.key());
    }
    const TokenTable pieces = tokens_;
    const Json added = json.value("added_tokens", Json::array());
    for (const Json& token : added) {
      const int id = IdOf(token.at("id"));
      Name(id, token.at("content").get<std::string>());
      if (token.value("special", false)) special_.push_back(id);
      added_[token.value("normalized", false) ? 1 : 0].push_back(id);
    }
    try {
      ReadEncoder(json, added);
      speller_ = SpellerOf(json["model"], pieces);
    } catch (const InvalidArgument& error) {
      problem_ = fmt::format(R"({}: {}; give "tokens" in place of text)", source, error.what());
    }
  }

  const TokenTable& tokens() const override { return tokens_; }

  Labels Encode(std::string_view text) const override {
    if (!speller_) throw InvalidArgument(problem_);
    CheckTranscript(text);
    Labels labels;
    BetweenAdded(added_[0], text, labels, [&](std::string_view raw) {
      std::string normal(raw);
      for (const Normalizer& rewrite : normalizers_) {
        normal = rewrite(normal);
        Require(normal.size() <= kMaxGrowth * raw.size(),
                "the tokenizer's normalizer makes the text over {} times as long", kMaxGrowth);
      }
      BetweenAdded(added_[1], normal, labels,
                   [&](std::string_view part) { AddWords(part, labels); });
    });
    return labels;
  }

  std::string Decode(std::span<const int> labels) const override {
    std::string text;
    for (const int label : labels) {
      if (std::ranges::count(special_, label) > 0) continue;
      const std::optional<char> byte = ByteOf(tokens_.at(label));
      text += byte ? std::string(1, *byte) : tokens_[label];
    }
    return Printable(Respaced(Replaced(text, "▁", " ")));
  }

 private:
  void Name(int id, const std::string& name) {
    if (id >= ids_ || name.empty()) {
      Fail("it has the token '{}' with the id {}", Excerpt(name), id);
    }
    if (id >= std::ssize(tokens_)) tokens_.resize(id + 1);
    tokens_[id] = name;
  }

  void ReadEncoder(const Json& json, const Json& added) {
    for (const Json& token : added) {
      Support(!token.value("lstrip", false) && !token.value("rstrip", false) &&
                  !token.value("single_word", false),
              "added token", token);
    }
    if (const Json& normalizer = json.at("normalizer"); !normalizer.is_null()) {
      const bool several = normalizer.at("type") == "Sequence";
      for (const Json& one : several ? normalizer.at("normalizers") : Json::array({normalizer})) {
        normalizers_.push_back(NormalizerOf(one));
      }
    }
    const Json& splitter = json.at("pre_tokenizer");
    if (splitter.is_null()) return;
    Support(splitter.at("type") == "Metaspace", "pre_tokenizer", splitter["type"]);
    mark_ = splitter.at("replacement").get<std::string>();
    prepend_ = splitter.value("prepend_scheme",
                              splitter.value("add_prefix_space", true) ? "always" : "never");
    split_ = splitter.value("split", true);
  }

  // Appends the leftmost and then longest of `added`, and calls `visit` with the text between them.
  template <class Visitor>
  void BetweenAdded(const Labels& added, std::string_view text, Labels& labels,
                    const Visitor& visit) const {
    size_t begin = 0;
    for (size_t at = 0; at < text.size();) {
      int found = kNone;
      size_t size = 0;
      for (const int id : added) {
        const std::string& token = tokens_[id];
        if (token[0] != text[at] || token.size() <= size || !text.substr(at).starts_with(token))
          continue;
        found = id;
        size = token.size();
      }
      if (found != kNone) {
        visit(text.substr(begin, at - begin));
        labels.push_back(found);
        begin = at + size;
      }
      at += std::max<size_t>(size, 1);
    }
    visit(text.substr(begin));
  }

  void AddWords(std::string_view part, Labels& labels) const {
    if (part.empty()) return;
    std::string text = mark_.empty() ? std::string(part) : Replaced(std::string(part), " ", mark_);
    const bool prepend = prepend_ == "always" || (prepend_ == "first" && labels.empty());
    if (prepend && !text.starts_with(mark_)) text.insert(0, mark_);
    for (std::string_view rest = text; !rest.empty();) {
      const std::string_view word = rest.substr(0, split_ ? rest.find(mark_, 1) : rest.size());
      const Labels spelled = speller_->Spell(word);
      labels.insert(labels.end(), spelled.begin(), spelled.end());
      rest.remove_prefix(word.size());
    }
  }

  int64_t ids_ = 0;  // How many the file may imply.
  TokenTable tokens_;
  Labels special_;
  std::array<Labels, 2> added_;  // Those that are found before normalising, and after.
  std::vector<Normalizer> normalizers_;
  std::string mark_;  // What stands for a space.
  std::string prepend_;
  bool split_ = false;
  std::optional<Speller> speller_;
  std::string problem_;  // Why there is none.
};

}  // namespace

std::unique_ptr<Tokenizer> JsonTokenizer(std::string_view json, std::string_view source) {
  return ReadJson(json, source, [&](const Json& parsed) -> std::unique_ptr<Tokenizer> {
    return std::make_unique<FromJson>(parsed, source);
  });
}

}  // namespace treadle
