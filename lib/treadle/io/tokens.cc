#include "treadle/io/tokens.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "treadle/base/reading.h"
#include "treadle/base/text.h"
#include "treadle/io/unicode.h"

namespace treadle {
namespace {

constexpr std::string_view kSpaces = " \t";

// A line that is not empty, cut at its last run of spaces: " 5" has the head " " and the tail "5".
struct Line {
  size_t number = 0;
  std::string_view text;
  std::string_view head;  // Empty if there is nothing to cut at.
  std::string_view tail;
};

// Without spaces at either end. Nothing but spaces is the space token.
std::string_view Trimmed(std::string_view text) {
  const size_t begin = text.find_first_not_of(kSpaces);
  if (begin == std::string_view::npos) return " ";
  return text.substr(begin, text.find_last_not_of(kSpaces) + 1 - begin);
}

Line CutLine(size_t number, std::string_view text) {
  const std::string_view body = text.substr(0, text.find_last_not_of(kSpaces) + 1);
  const size_t gap = body.find_last_of(kSpaces);
  if (gap == std::string_view::npos) return {number, text, {}, Trimmed(text)};
  return {number, text, Trimmed(body.substr(0, gap)), body.substr(gap + 1)};
}

std::vector<Line> CutLines(std::string_view text, std::string_view source) {
  std::vector<Line> lines;
  for (LineReader reader(text); const auto line = reader.Next();) {
    Require(IsUtf8(*line) && line->find('\0') == std::string_view::npos,
            "{}:{}: not UTF-8 text; save the table as UTF-8, and for SentencePiece give the "
            ".vocab file, not the .model",
            source, reader.number());
    Require(std::ssize(lines) < kMaxTokens, "{} has more than {} tokens, which is the limit",
            source, kMaxTokens);
    if (!line->empty()) lines.push_back(CutLine(reader.number(), *line));
  }
  return lines;
}

bool IsBlank(const Line& line) { return line.tail == " "; }
bool EndsInNumber(const Line& line) { return !line.head.empty() && ParseNumber<double>(line.tail); }
bool StartsWithId(const Line& line) { return ParseNumber<int64_t>(line.head).has_value(); }
bool EndsInScore(const Line& line) {
  return EndsInNumber(line) && *ParseNumber<double>(line.tail) <= 0;
}

// Such as "a,7", which would pass for one token.
bool IsCsv(const Line& line) {
  const size_t comma = line.text.find_last_of(",;");
  return comma != std::string_view::npos && ParseNumber<int64_t>(line.text.substr(comma + 1));
}

// NeMo's vocab.txt leaves out SentencePiece's special pieces, however many there were, and writes
// the others as WordPiece does. A real WordPiece list has an unknown token.
bool IsNemoVocabulary(const TokenTable& tokens) {
  const auto continues = [](std::string_view token) {
    return token.starts_with("##") && token.find_first_not_of('#') != std::string_view::npos;
  };
  const auto unknown = [](std::string_view token) {
    return token == "[UNK]" || token == "[unk]" || token == "<UNK>" || token == "<unk>";
  };
  return std::ranges::any_of(tokens, continues) && std::ranges::none_of(tokens, unknown);
}

TokenTable NumberedTokens(const std::vector<Line>& lines, bool id_first, std::string_view source) {
  const int64_t ids = MaxIdsFor(std::ssize(lines));
  TokenTable tokens;
  for (Line line : lines) {
    if (IsBlank(line)) continue;
    if (id_first && line.head.empty() && line.text.ends_with(' ')) {
      line = {line.number, line.text, line.tail, " "};
    }
    const std::string_view name = id_first ? line.tail : line.head;
    const int64_t id = ParseNumber<int64_t>(id_first ? line.head : line.tail).value_or(-1);
    if (name.empty() || id < 0 || id >= ids) {
      Fail("{}:{}: expected `{}` as on the other lines, with an id from 0 to {}, not \"{}\"",
           source, line.number, id_first ? "id token" : "token id", ids - 1, Excerpt(line.text));
    }
    if (id >= std::ssize(tokens)) tokens.resize(id + 1);
    Require(tokens[id].empty(), "{}:{}: id {} is given to both \"{}\" and \"{}\"", source,
            line.number, id, tokens[id], name);
    tokens[id] = name;
  }
  return tokens;
}

// SentencePiece's ids count the lines that have a score.
TokenTable ScoredTokens(const std::vector<Line>& lines, std::string_view source) {
  TokenTable tokens;
  for (const Line& line : lines) {
    if (IsBlank(line)) continue;
    if (!EndsInNumber(line)) {
      Fail("{}:{}: expected `token score` as on the other lines, not \"{}\"", source, line.number,
           Excerpt(line.text));
    }
    tokens.emplace_back(line.head);
  }
  return tokens;
}

// Ids are line numbers here, so a line that may not be a token would shift all that follow it.
TokenTable ListedTokens(const std::vector<Line>& lines, std::string_view source) {
  TokenTable tokens;
  for (const Line& line : lines) {
    Require(line.number == tokens.size() + 1,
            "{}:{}: an empty line in a list of one token per line leaves the later ids in doubt; "
            "remove it, or write a space for the space token",
            source, tokens.size() + 1);
    if (!line.head.empty() && line.head != " ") {
      Fail("{}:{}: expected one token as on the other lines, not \"{}\"", source, line.number,
           Excerpt(line.text));
    }
    tokens.emplace_back(line.tail);
  }
  Require(!IsNemoVocabulary(tokens),
          "{} has ## pieces but no [UNK] or <unk>, like NeMo's vocab.txt, whose lines are not the "
          "model's ids; give the tokenizer.vocab beside it, or write `token id` lines",
          source);
  return tokens;
}

}  // namespace

TokenTable ParseTokens(std::string_view text, std::string_view source) {
  const std::vector<Line> lines = CutLines(text, source);
  const auto count = [&](auto test) { return std::count_if(lines.begin(), lines.end(), test); };
  const int64_t filled = std::ssize(lines) - count(IsBlank);
  Require(filled > 0, "{} has no tokens", source);
  const std::string_view first = Trimmed(lines.front().text);
  const std::string_view last = Trimmed(lines.back().text);
  const bool json = (first.starts_with('{') && last.ends_with('}')) ||
                    (first.starts_with('[') && last.ends_with(']'));
  const auto quoted = [](const Line& line) { return std::ranges::count(line.text, '"') >= 2; };
  Require(!json || count(quoted) < std::max<int64_t>(1, filled - 2),
          "{} is JSON; expected `token id` lines, one token per line or a SentencePiece .vocab",
          source);

  Require(2 * count(IsCsv) <= filled,
          "{} has commas or semicolons before its ids; expected spaces or a tab", source);

  const int64_t numbered = count(EndsInNumber);
  const int64_t scored = count(EndsInScore);
  // Only one id can be 0, and no score is above it.
  if (2 * numbered > filled && scored == numbered) return ScoredTokens(lines, source);
  if (2 * numbered > filled) return NumberedTokens(lines, /*id_first=*/false, source);
  if (2 * count(StartsWithId) > filled) return NumberedTokens(lines, /*id_first=*/true, source);
  return ListedTokens(lines, source);
}

}  // namespace treadle
