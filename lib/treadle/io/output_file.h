// Writing files. The path "-" is the standard output. Failures throw Error, naming the file.
#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "treadle/base/export.h"

namespace treadle {

/// A regular file is written beside its path and takes its place at Commit(), so a failure leaves
/// any earlier file as it was. Permissions and symbolic links are kept. A pipe or a device is
/// written directly. Open it before long work, so that a bad path is reported at once.
class TREADLE_API OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  /// Discards the file unless it was committed.
  ~OutputFile();

  bool is_standard_output() const { return file_ == stdout; }

  /// Buffered.
  void Write(std::string_view bytes);
  /// Throws now if the disk cannot take what was written.
  void Flush();
  /// Call it once, after the last Write().
  void Commit();

 private:
  void OpenBeside(const std::string& path);
  void Put(std::string_view bytes);
  void Check(bool ok) const;

  std::string name_;
  std::string destination_;
  std::string temporary_;  ///< Empty if the file is written directly.
  std::FILE* file_ = nullptr;
};

/// Removes what every uncommitted OutputFile has written. It is for a signal handler that then ends
/// the process.
TREADLE_API void RemoveUnfinishedFiles() noexcept;

TREADLE_API void WriteFile(const std::string& path, std::string_view bytes);

}  // namespace treadle
