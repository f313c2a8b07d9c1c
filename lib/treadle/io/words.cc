#include "treadle/io/words.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>
#include <vector>

#include "treadle/base/text.h"
#include "treadle/io/unicode.h"

namespace treadle {
namespace {

// Symbols such as $ count too.
bool IsMark(char32_t letter) {
  const utf8proc_category_t kind = utf8proc_category(static_cast<int32_t>(letter));
  return kind >= UTF8PROC_CATEGORY_PC && kind <= UTF8PROC_CATEGORY_SO;
}

bool StartsWithWord(std::string_view text) {
  if (text.empty()) return false;
  const utf8proc_category_t kind = utf8proc_category(static_cast<int32_t>(PopLetter(text)));
  return kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_NO;
}

std::vector<int> Numbered(std::string_view text, std::unordered_map<std::string_view, int>& ids) {
  std::vector<int> numbers;
  for (const std::string_view word : Split(text)) {
    numbers.push_back(ids.try_emplace(word, static_cast<int>(ids.size())).first->second);
  }
  return numbers;
}

}  // namespace

std::string Respaced(std::string_view text) {
  std::string plain(text);
  for (const char* space : {"\u00A0", "\u202F", "\u3000"}) plain = Replaced(plain, space, " ");
  return fmt::format("{}", fmt::join(Split(plain, " \t\r\n\v\f"), " "));
}

std::string WithoutCaseAndPunctuation(std::string_view text) {
  std::string plain = " ";
  while (!text.empty()) {
    const char32_t letter = PopLetter(text);
    if (IsMark(letter)) {
      const bool inside = plain.back() != ' ' && StartsWithWord(text);
      plain += inside && (letter == U'\'' || letter == U'’') ? '\'' : ' ';
    } else if (letter != kNotUtf8) {
      AppendLetter(utf8proc_tolower(static_cast<int32_t>(letter)), plain);
    }
  }
  return Respaced(plain);
}

double WordErrors::rate() const {
  return static_cast<double>(errors()) / static_cast<double>(std::max<int64_t>(words, 1));
}

WordErrors& WordErrors::operator+=(const WordErrors& other) {
  words += other.words;
  substitutions += other.substitutions;
  deletions += other.deletions;
  insertions += other.insertions;
  return *this;
}

WordErrors CountWordErrors(std::string_view reference, std::string_view hypothesis) {
  std::unordered_map<std::string_view, int> ids;
  const std::array texts = {Respaced(InForm(reference, NormalForm::kComposed)),
                            Respaced(InForm(hypothesis, NormalForm::kComposed))};
  const std::vector<int> said = Numbered(texts[0], ids);
  const std::vector<int> heard = Numbered(texts[1], ids);
  // A cost has the edits in its high half and the deletions among them in its low half.
  constexpr int64_t kEdit = int64_t{1} << 32;
  constexpr int64_t kDeletion = kEdit + 1;
  std::vector<int64_t> costs(heard.size() + 1);
  for (size_t column = 1; column < costs.size(); ++column)
    costs[column] = costs[column - 1] + kEdit;
  for (const int word : said) {
    int64_t diagonal = std::exchange(costs[0], costs[0] + kDeletion);
    for (size_t column = 1; column < costs.size(); ++column) {
      const int64_t best = std::min({diagonal + (word == heard[column - 1] ? 0 : kEdit),
                                     costs[column] + kDeletion, costs[column - 1] + kEdit});
      diagonal = std::exchange(costs[column], best);
    }
  }
  const int64_t deletions = costs.back() % kEdit;
  const int64_t insertions = deletions + std::ssize(heard) - std::ssize(said);
  return {std::ssize(said), costs.back() / kEdit - deletions - insertions, deletions, insertions};
}

}  // namespace treadle
