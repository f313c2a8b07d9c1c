#include "treadle/io/normalizers.h"

#include <utf8proc.h>

#include <algorithm>
#include <boost/archive/iterators/binary_from_base64.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <optional>
#include <utility>

#include "treadle/base/check.h"
#include "treadle/io/scripts.h"
#include "treadle/io/stored_array.h"
#include "treadle/io/unicode.h"

namespace treadle {
namespace {

std::string FromBase64(std::string_view text) {
  namespace iterators = boost::archive::iterators;
  std::string bytes(text.substr(0, text.find('=')).size() * 3 / 4, '\0');
  try {
    using Digits = iterators::binary_from_base64<const char*>;
    std::copy_n(iterators::transform_width<Digits, 8, 6>(text.data()), bytes.size(), bytes.data());
  } catch (const iterators::dataflow_exception&) {
    Fail("its precompiled_charsmap is not in base 64");
  }
  return bytes;
}

// SentencePiece's compiled rules: a double-array trie's size, the trie, and then the replacements.
// Like `tokenizers`, it replaces a short grapheme whole by the rule for its shortest prefix.
class CharacterMap {
 public:
  explicit CharacterMap(std::string bytes) : bytes_(std::move(bytes)) {}

  std::string operator()(const std::string& text) const {
    std::string result;
    for (std::string_view rest = text; !rest.empty();) {
      std::string_view grapheme = PopGrapheme(rest);
      if (const auto whole = grapheme.size() < 6 ? Find(grapheme) : std::nullopt) {
        result += *whole;
        continue;
      }
      while (!grapheme.empty()) {
        const std::string_view letter = PopLetterBytes(grapheme);
        result += Find(letter).value_or(letter);
      }
    }
    return result;
  }

 private:
  std::string_view From(uint64_t at, size_t least) const {
    if (at + least > bytes_.size()) Fail("the tokenizer's precompiled_charsmap is damaged");
    return std::string_view(bytes_).substr(at);
  }
  uint64_t Word(uint64_t index) const { return ReadLittleEndian(From(4 * index, 4), 4); }

  std::optional<std::string_view> Find(std::string_view key) const {
    const auto offset = [](uint64_t unit) { return unit >> 10 << ((unit & 0x200) >> 6); };
    uint64_t node = offset(Word(1));
    for (const unsigned char byte : key) {
      const uint64_t unit = Word(1 + (node ^ byte));
      if (byte == 0 || (unit & 0x800000FF) != byte) break;
      node ^= byte ^ offset(unit);
      if ((unit & 0x100) == 0) continue;
      const std::string_view found = From(4 + Word(0) + (Word(1 + node) & 0x7FFFFFFF), 1);
      return found.substr(0, found.find('\0'));
    }
    return std::nullopt;
  }

  std::string bytes_;
};

}  // namespace

Normalizer PrecompiledNormalizer(std::string_view base64) {
  return CharacterMap(FromBase64(base64));
}

std::string Stripped(std::string_view text, bool left, bool right) {
  const char* begin = nullptr;
  const char* end = nullptr;
  for (std::string_view rest = text; !rest.empty();) {
    const char* at = rest.data();
    const auto letter = static_cast<int32_t>(PopLetter(rest));
    const utf8proc_category_t kind = utf8proc_category(letter);
    const bool space = (letter >= '\t' && letter <= '\r') || letter == 0x85 ||
                       (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP);
    if (begin == nullptr && !space) begin = at;
    if (!space) end = rest.data();
  }
  if (begin == nullptr) return std::string(left || right ? "" : text);
  return {left ? begin : text.data(), right ? end : text.data() + text.size()};
}

std::string WithoutRunsOfSpaces(const std::string& text, const std::string& replacement) {
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const size_t run = std::min(text.find("  ", at), text.size());
    result += text.substr(at, run - at) + (run < text.size() ? replacement : "");
    at = text.find_first_not_of(' ', run);
  }
  return result;
}

}  // namespace treadle
