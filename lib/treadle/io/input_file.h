// Reading whole files. The path "-" is the standard input. Failures throw Error, naming the file.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "treadle/base/export.h"

namespace treadle {

/// What messages call the input at `path`.
TREADLE_API std::string InputName(const std::string& path);

/// The most text that a file with a line for each arc or recording may have.
inline constexpr size_t kMaxListBytes = size_t{1} << 30;

/// A file that is larger than `max_bytes` is refused.
TREADLE_API std::string ReadFile(const std::string& path, size_t max_bytes = size_t{64} << 20);

/// Bytes that stay valid while `storage` lives.
struct FileBytes {
  std::string_view bytes;
  std::shared_ptr<void> storage;
};

/// A file's bytes, aligned to a page. A regular file is mapped, so only the parts that are used are
/// read; writing to the bytes never changes the file. A pipe is read to its end. kMaxListBytes
/// holds unless `is_binary` knows the first bytes, so an endless stream of anything else is
/// refused.
TREADLE_API FileBytes MapFile(const std::string& path, bool (*is_binary)(std::string_view head));

}  // namespace treadle
