#include "treadle/io/output_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>
#include <vector>

#include "treadle/base/check.h"
#include "treadle/base/parallel.h"

namespace treadle {
namespace {

// Whether the file is the one that `stream` is open on, as with "/dev/stdout".
bool IsStream(const struct stat& file, std::FILE* stream) {
  struct stat status {};
  return fstat(fileno(stream), &status) == 0 && status.st_dev == file.st_dev &&
         status.st_ino == file.st_ino;
}

constexpr size_t kHoleSize = 16 << 10;

// Whether each block of kHoleSize is all zeros. The last is said not to be.
std::vector<char> FindZeroBlocks(std::string_view bytes) {
  constexpr int64_t kBlocksPerTask = 256;
  static constexpr std::array<char, kHoleSize> kZeros{};
  const auto whole = static_cast<int64_t>((bytes.size() - 1) / kHoleSize);
  std::vector<char> zero(whole + 1);
  ParallelFor(whole / kBlocksPerTask + 1, [&](int64_t task, int /*thread*/) {
    for (int64_t i = task * kBlocksPerTask; i < std::min(whole, (task + 1) * kBlocksPerTask); ++i) {
      zero[i] = std::memcmp(&bytes[i * kHoleSize], kZeros.data(), kHoleSize) == 0 ? 1 : 0;
    }
  });
  return zero;
}

// The temporary files that exist, where a signal handler can find them. Any more go unlisted.
std::array<std::atomic<const char*>, 16> unfinished{};

void Relist(const char* from, const char* to) {
  for (auto& slot : unfinished) {
    const char* expected = from;
    if (slot.compare_exchange_strong(expected, to)) return;
  }
}

bool IsStandard(const std::FILE* file) { return file == stdout || file == stderr; }

}  // namespace

OutputFile::OutputFile(const std::string& path)
    : name_(path == "-" ? "the standard output" : path) {
  struct stat status {};
  const bool exists = stat(path.c_str(), &status) == 0;
  Check(exists || (errno == ENOENT && !path.empty()));
  if (path == "-" || (exists && IsStream(status, stdout))) {
    file_ = stdout;
  } else if (exists && IsStream(status, stderr)) {
    file_ = stderr;
  } else if (exists && !S_ISREG(status.st_mode)) {
    file_ = std::fopen(path.c_str(), "wbe");
    Check(file_ != nullptr);
  } else {
    Check(!exists || access(path.c_str(), W_OK) == 0);
    OpenBeside(path);
    if (exists) fchmod(fileno(file_), status.st_mode & ACCESSPERMS);  // Not every disk has modes.
  }
}

void OutputFile::OpenBeside(const std::string& path) {
  // One link at a time, because the last one may lead to a file that does not exist yet.
  std::filesystem::path target = path;
  while (is_symlink(target)) target = target.parent_path() / read_symlink(target);
  destination_ = target;
  static std::atomic<int> count = 0;
  while (file_ == nullptr) {
    temporary_ = target.replace_filename(fmt::format(".treadle-{}-{}.part", getpid(), count++));
    file_ = std::fopen(temporary_.c_str(), "wbxe");
    Check(file_ != nullptr || errno == EEXIST);
  }
  Relist(nullptr, temporary_.c_str());
}

OutputFile::~OutputFile() {
  if (file_ != nullptr && !IsStandard(file_)) std::fclose(file_);
  if (!temporary_.empty()) std::remove(temporary_.c_str());
  Relist(temporary_.c_str(), nullptr);
}

void OutputFile::Check(bool ok) const {
  if (!ok) Fail<Error>("cannot write {}: {}", name_, std::strerror(errno));
}

// Most of a gradient is padding and skipped rows. Leaving those blocks as holes in a new file is
// several times faster than writing them. The last block is always written, as it sets the size.
void OutputFile::Write(std::string_view bytes) {
  if (temporary_.empty() || bytes.size() < kHoleSize * 4) return Put(bytes);
  const size_t unaligned = kHoleSize - ftello(file_) % kHoleSize;
  const std::string_view blocks = bytes.substr(unaligned);
  const std::vector<char> zero = FindZeroBlocks(blocks);
  Put(bytes.substr(0, unaligned));
  for (size_t begin = 0, end = 0; begin < zero.size(); begin = end) {
    while (end < zero.size() && zero[end] == zero[begin]) ++end;
    const std::string_view run = blocks.substr(begin * kHoleSize, (end - begin) * kHoleSize);
    if (zero[begin] != 0) {
      Check(fseeko(file_, std::ssize(run), SEEK_CUR) == 0);
    } else {
      Put(run);
    }
  }
}

void OutputFile::Put(std::string_view bytes) {
  Check(bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file_) == bytes.size());
}

void OutputFile::Flush() { Check(std::fflush(file_) == 0 && std::ferror(file_) == 0); }

void OutputFile::Commit() {
  Flush();
  if (IsStandard(file_)) return;
  // Waiting for the disk is slow, and only where an earlier file is given up can a crash lose data.
  if (access(destination_.c_str(), F_OK) == 0) Check(fdatasync(fileno(file_)) == 0);
  Check(std::fclose(std::exchange(file_, nullptr)) == 0);
  if (temporary_.empty()) return;
  Check(std::rename(temporary_.c_str(), destination_.c_str()) == 0);
  Relist(temporary_.c_str(), nullptr);
  temporary_.clear();
}

void RemoveUnfinishedFiles() noexcept {
  for (const auto& slot : unfinished) {
    if (const char* path = slot.load()) unlink(path);
  }
}

void WriteFile(const std::string& path, std::string_view bytes) {
  OutputFile file(path);
  file.Write(bytes);
  file.Commit();
}

}  // namespace treadle
