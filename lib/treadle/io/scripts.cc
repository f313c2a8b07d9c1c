#include "treadle/io/scripts.h"

#include <utf8proc.h>

#include "treadle/io/unicode.h"

namespace treadle {
namespace {

utf8proc_category_t Category(char32_t letter) {
  return utf8proc_category(static_cast<int32_t>(letter));
}

}  // namespace

char32_t FirstLetter(std::string_view text) { return text.empty() ? U' ' : PopLetter(text); }

std::string_view PopGrapheme(std::string_view& text) {
  const char* begin = text.data();
  int32_t state = 0;
  auto last = static_cast<int32_t>(PopLetter(text));
  while (!text.empty() &&
         !utf8proc_grapheme_break_stateful(last, static_cast<int32_t>(FirstLetter(text)), &state)) {
    last = static_cast<int32_t>(PopLetter(text));
  }
  return {begin, text.data()};
}

bool IsSpace(char32_t letter) { return letter <= U' ' || Category(letter) == UTF8PROC_CATEGORY_ZS; }

bool IsUnspaced(char32_t letter) {
  return (letter >= 0x3005 && letter <= 0x3007) || (letter >= 0x3040 && letter <= 0x30FF) ||
         (letter >= 0x3400 && letter <= 0x9FFF) || (letter >= 0xF900 && letter <= 0xFAFF) ||
         (letter >= 0x20000 && letter <= 0x3FFFF);
}

bool IsPunctuation(char32_t letter) {
  const utf8proc_category_t kind = Category(letter);
  return kind >= UTF8PROC_CATEGORY_PC && kind <= UTF8PROC_CATEGORY_PO;
}

bool IsSilent(char32_t letter) { return IsPunctuation(letter) && !IsOneOf(letter, U"#%&@§‰％"); }

bool IsOpening(char32_t letter) {
  const utf8proc_category_t kind = Category(letter);
  return kind == UTF8PROC_CATEGORY_PS || kind == UTF8PROC_CATEGORY_PI || IsOneOf(letter, U"¿¡");
}

int Columns(std::string_view text) {
  int columns = 0;
  while (!text.empty()) columns += utf8proc_charwidth(static_cast<int32_t>(PopLetter(text)));
  return columns;
}

}  // namespace treadle
