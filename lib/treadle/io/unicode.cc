#include "treadle/io/unicode.h"

#include <utf8proc.h>

#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <charconv>
#include <memory>

#include "treadle/io/json.h"

namespace treadle {

char32_t PopLetter(std::string_view& text) {
  int32_t letter = 0;
  const auto size =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &letter);
  text.remove_prefix(size > 0 ? size : 1);
  return size > 0 ? letter : kNotUtf8;
}

std::string_view PopLetterBytes(std::string_view& text) {
  const char* begin = text.data();
  PopLetter(text);
  return {begin, text.data()};
}

void AppendLetter(char32_t letter, std::string& text) {
  std::array<char, 4> bytes{};
  text.append(bytes.data(), utf8proc_encode_char(static_cast<int32_t>(letter),
                                                 reinterpret_cast<uint8_t*>(bytes.data())));
}

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    if (PopLetter(text) == kNotUtf8) return false;
  }
  return true;
}

void CheckTranscript(std::string_view text) {
  Require(text.size() <= kMaxTranscriptBytes, "the text has {} bytes; the limit is 4 MiB",
          text.size());
  if (!IsUtf8(text)) Fail("the text is not UTF-8: '{}'", Excerpt(text));
}

std::string InForm(std::string_view text, NormalForm form) {
  uint8_t* bytes = nullptr;
  const int options =
      UTF8PROC_STABLE | (form == NormalForm::kComposed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE);
  const auto size = utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text),
                                 &bytes, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<uint8_t, decltype(&std::free)> owner(bytes, std::free);
  return size < 0 ? std::string(text) : std::string(bytes, bytes + size);
}

std::string Printable(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    char32_t letter = PopLetter(text);
    if (letter < U' ') letter += U'\u2400';
    if (letter == 0x7F) letter = U'\u2421';
    // XML has no way to write U+FFFE and U+FFFF.
    if (letter == kNotUtf8 || letter == 0xFFFE || letter == 0xFFFF) letter = U'\uFFFD';
    AppendLetter(letter, printable);
  }
  return printable;
}

std::string Excerpt(std::string_view text, int letters) {
  std::string_view rest = text;
  while (!rest.empty() && letters-- > 0) PopLetter(rest);
  return Printable(text.substr(0, text.size() - rest.size())) + (rest.empty() ? "" : "...");
}

std::string Visible(std::string_view text) { return Replaced(Printable(text), " ", "␣"); }

std::string JsonString(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string Replaced(std::string text, std::string_view from, std::string_view to) {
  boost::algorithm::replace_all(text, from, to);
  return text;
}

std::optional<char> ByteOf(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token[5] != '>') return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace treadle
