// Token tables: the name of each output. docs/alignment.md lists the formats.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/base/export.h"

namespace treadle {

/// Names in UTF-8, indexed by id. An id without a name has the empty string.
using TokenTable = std::vector<std::string>;

inline constexpr int64_t kMaxTokens = 1 << 22;

/// How many ids a file that names this many tokens may imply. An id without a name still costs
/// memory, so ids must keep some proportion to the file.
inline int64_t MaxIdsFor(int64_t tokens) { return std::min(kMaxTokens, (1 << 18) + 16 * tokens); }

/// Reads `token id` or `id token` lines, one token per line, or SentencePiece's `token<TAB>score`
/// lines. Throws InvalidArgument, naming `source` and the line, rather than guess an id.
TREADLE_API TokenTable ParseTokens(std::string_view text, std::string_view source = "tokens");

}  // namespace treadle
