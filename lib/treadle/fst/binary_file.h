// OpenFst's binary files and FAR archives, for the command. They are read from memory and written
// in one pass, so both work in pipes. This header includes none of OpenFst's, and is C++17.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/fst/transducer.h"
#include "treadle/io/output_file.h"

namespace treadle {

/// A symbol table, by label. An empty one is absent.
using LabelNames = std::map<int64_t, std::string>;

struct FstEntry {
  std::string key{};  ///< Empty outside an archive.
  Transducer transducer{};
  std::string arc_type = "log64";  ///< Or "log" or "standard".
  LabelNames input_names{};
  LabelNames output_names{};
};

/// Whether the bytes begin as an FST or an archive does.
bool IsBinaryFst(std::string_view bytes);

/// Reads a file's FSTs in order. A damaged one throws InvalidArgument.
class FstReader {
 public:
  /// The bytes must pass IsBinaryFst(), and outlive this.
  explicit FstReader(std::string_view bytes);

  /// The next few, in parallel if the archive has an index. None at the end.
  std::vector<FstEntry> Next();

 private:
  std::string_view bytes_;  // Without an archive's index.
  int32_t magic_;
  std::vector<int64_t> starts_;  // Of the entries that are known and not yet read, last first.
};

void WriteFst(OutputFile& file, const FstEntry& entry);

/// An archive with an index, as farcreate makes by default. Its keys must be in increasing order.
void WriteFar(OutputFile& file, const std::vector<FstEntry>& entries);

}  // namespace treadle
