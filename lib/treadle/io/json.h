// Reading JSON. Not installed.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "treadle/base/reading.h"
#include "treadle/io/unicode.h"

namespace treadle {

using Json = nlohmann::json;

/// Copying and printing recurse, and a value of two bytes takes up to a hundred once it is parsed,
/// so depth and count are checked first. The parser's own callback takes quadratic time.
inline Json ParseJson(std::string_view text) {
  constexpr int kMaxDepth = 64;
  constexpr int kMaxValues = 1 << 22;
  RequireText(text, "it");
  int depth = 0;
  int values = 0;
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\\') ++at;
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    const bool opens = letter == '[' || letter == '{';
    if (opens && ++depth > kMaxDepth) Fail("it is nested more than {} deep", kMaxDepth);
    if (letter == ']' || letter == '}') --depth;
    if ((opens || letter == ',') && ++values > kMaxValues) {
      Fail("it has more than {} values, which is the limit", kMaxValues);
    }
  }
  return Json::parse(text);
}

/// Returns `read(the parsed text)`. What goes wrong becomes an InvalidArgument that names `source`.
template <class Reader>
auto ReadJson(std::string_view text, std::string_view source, const Reader& read) {
  return Within(source, [&] {
    try {
      return read(ParseJson(text));
    } catch (const Json::exception& error) {
      // It starts with the library's own code, and may end with any amount of the file.
      const std::string_view message = error.what();
      Fail("{}", Excerpt(message.substr(message.find(' ') + 1), 200));
    }
  });
}

}  // namespace treadle
