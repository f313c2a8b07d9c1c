#include "tools/common/naming_flags.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "tools/common/batch.h"
#include "treadle/base/check.h"
#include "treadle/base/text.h"
#include "treadle/io/input_file.h"

namespace treadle::tools {

FlagGroup NamingFlags() {
  return {
      "Names and times",
      {{"tokens", "FILE",
        "The token table: `token id` lines, one token per line, or a SentencePiece .vocab"},
       {"frame-shift", "SECONDS", "From one of the encoder's frames to the next, such as 0.04"}}};
}

TokenTable ReadTokens(const Arguments& arguments) {
  if (!arguments.Has("tokens")) return {};
  const std::string path = arguments.Text("tokens");
  return ParseTokens(ReadFile(path), InputName(path));
}

std::optional<double> ReadFrameShift(const Arguments& arguments) {
  if (!arguments.Has("frame-shift")) return std::nullopt;
  return arguments.Number("frame-shift");
}

std::string ReadOutputPath(const Arguments& arguments) {
  if (!arguments.Has("output")) return "-";
  RequireNoInput(arguments, "output");
  return arguments.Text("output");
}

std::string ReadFormatName(const Arguments& arguments) {
  std::string extension = std::filesystem::path(arguments.Text("output", "")).extension().string();
  for (char& letter : extension) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return arguments.Text("format", extension.erase(0, 1));
}

void RequirePlainOutput(const Arguments& arguments) {
  const std::string name = ReadFormatName(arguments);
  const auto others = Split(
      "csv ctm gif html jpeg jpg json jsonl npy npz pdf png safetensors srt svg textgrid vtt xml",
      " ");
  Require<OptionError>(std::ranges::count(others, name) == 0,
                       "this command cannot write a .{} file; see its --help", name);
}

}  // namespace treadle::tools
