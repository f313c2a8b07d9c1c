// Users' text on its way into tables and pictures. Not installed.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "treadle/base/export.h"

namespace treadle {

/// What PopLetter() gives for a byte that is not UTF-8.
inline constexpr char32_t kNotUtf8 = 0xFFFFFFFF;

/// Removes the first code point from `text`, which is not empty.
char32_t PopLetter(std::string_view& text);
/// The same, but gives its bytes.
std::string_view PopLetterBytes(std::string_view& text);
void AppendLetter(char32_t letter, std::string& text);

bool IsUtf8(std::string_view text);
/// Days of speech.
inline constexpr size_t kMaxTranscriptBytes = 4 << 20;
/// Throws InvalidArgument unless the text is UTF-8, and within that limit.
void CheckTranscript(std::string_view text);

/// Whether an accent is part of its letter (NFC), or follows it (NFD).
enum class NormalForm { kComposed, kDecomposed };
/// Text that is not UTF-8 stays as it is.
std::string InForm(std::string_view text, NormalForm form);

/// Valid UTF-8 without control characters: a tab becomes U+2409, a stray byte U+FFFD, and so on.
std::string Printable(std::string_view text);

/// Printable(), and cut short for a message.
TREADLE_API std::string Excerpt(std::string_view text, int letters = 60);

/// Printable(), with U+2423 for each space, so that the text can be seen and is one field.
std::string Visible(std::string_view text);

/// A JSON string, with its quotes.
std::string JsonString(std::string_view text);

/// `text` with every `from` replaced.
std::string Replaced(std::string text, std::string_view from, std::string_view to);

/// The byte that a token such as <0xE4> stands for.
std::optional<char> ByteOf(std::string_view token);

}  // namespace treadle
