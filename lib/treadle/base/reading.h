// What the readers of files share. Not installed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "treadle/base/check.h"

namespace treadle {

/// Returns `read()`, and puts `place` in front of any InvalidArgument's message.
template <class Read>
auto Within(std::string_view place, const Read& read) {
  try {
    return read();
  } catch (const InvalidArgument& error) {
    Fail("{}: {}", place, error.what());
  }
}

/// Throws InvalidArgument, naming `source`, if the bytes cannot be text.
inline void RequireText(std::string_view bytes, std::string_view source) {
  Require(bytes.find('\0') == std::string_view::npos,
          "{} is binary or UTF-16; expected text in UTF-8", source);
}

/// Gives what Lines() does, a line at a time, so that a large file needs no memory for them.
class LineReader {
 public:
  explicit LineReader(std::string_view text)
      : text_(text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0)), feed_(text_.find('\n')) {}

  std::optional<std::string_view> Next() {
    if (at_ >= text_.size()) return std::nullopt;
    if (feed_ < at_) feed_ = text_.find('\n', at_);
    std::string_view line = text_.substr(at_, feed_ - at_);
    line = line.substr(0, line.find('\r'));
    at_ += line.size() + 1;
    if (at_ == feed_) ++at_;  // The line ended with CR LF.
    ++number_;
    return line;
  }

  /// The next that has more than spaces and tabs.
  std::optional<std::string_view> NextFilled() {
    std::optional<std::string_view> line = Next();
    while (line && std::ranges::all_of(*line, [](char c) { return c == ' ' || c == '\t'; })) {
      line = Next();
    }
    return line;
  }

  /// Of the line that was last given, from 1.
  int64_t number() const { return number_; }

 private:
  std::string_view text_;
  size_t feed_;  // The next line feed.
  size_t at_ = 0;
  int64_t number_ = 0;
};

}  // namespace treadle
