// The flags that turn ids into names and frames into seconds.
#pragma once

#include <optional>

#include "tools/common/arguments.h"
#include "treadle/io/tokens.h"

namespace treadle::tools {

/// --tokens and --frame-shift.
FlagGroup NamingFlags();
/// Empty without the flag.
TokenTable ReadTokens(const Arguments& arguments);
std::optional<double> ReadFrameShift(const Arguments& arguments);

/// --output, or "-". Throws OptionError if it is an input.
std::string ReadOutputPath(const Arguments& arguments);

/// --format, or else the extension of --output in lower case. It may be empty.
std::string ReadFormatName(const Arguments& arguments);

/// For a command that is about to write its plain text. Throws OptionError if the extension of
/// --output promises another format.
void RequirePlainOutput(const Arguments& arguments);

}  // namespace treadle::tools
