// The kinds of letter that tell where words and sentences end. Not installed.
#pragma once

#include <string_view>

namespace treadle {

/// The first code point, or a space if there is none.
char32_t FirstLetter(std::string_view text);
/// Removes the first letter, with any accents, from `text`, which is not empty.
std::string_view PopGrapheme(std::string_view& text);

inline bool IsOneOf(char32_t letter, std::u32string_view letters) {
  return letters.find(letter) != std::u32string_view::npos;
}

/// Control characters count too.
bool IsSpace(char32_t letter);
/// Chinese characters and kana, which are written without spaces.
bool IsUnspaced(char32_t letter);
/// By its Unicode category.
bool IsPunctuation(char32_t letter);
/// Punctuation, but not such as % and &, which are read aloud.
bool IsSilent(char32_t letter);
/// A bracket or quote that goes with what follows it, or ¿ or ¡.
bool IsOpening(char32_t letter);

/// The width on a screen, where a Chinese character takes two.
int Columns(std::string_view text);

}  // namespace treadle
