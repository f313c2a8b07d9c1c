#include "treadle/base/text.h"

#include <algorithm>
#include <bitset>
#include <charconv>
#include <cstdint>

#include "treadle/base/reading.h"

namespace treadle {

template <class T>
std::optional<T> ParseNumber(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

template std::optional<int> ParseNumber(std::string_view);
template std::optional<int64_t> ParseNumber(std::string_view);
template std::optional<double> ParseNumber(std::string_view);

std::vector<std::string_view> Split(std::string_view text, std::string_view separators) {
  // find_first_of() would call memchr() for every letter, and graphs have millions of lines.
  std::bitset<256> separates;
  for (const unsigned char letter : separators) separates[letter] = true;
  const auto is_separator = [&](unsigned char letter) { return separates[letter]; };
  std::vector<std::string_view> pieces;
  pieces.reserve(6);
  for (const auto* end = text.begin();;) {
    const auto* begin = std::find_if_not(end, text.end(), is_separator);
    if (begin == text.end()) break;
    end = std::find_if(begin, text.end(), is_separator);
    pieces.emplace_back(begin, end);
  }
  return pieces;
}

std::vector<std::string_view> Lines(std::string_view text) {
  std::vector<std::string_view> lines;
  for (LineReader reader(text); const auto line = reader.Next();) lines.push_back(*line);
  return lines;
}

}  // namespace treadle
