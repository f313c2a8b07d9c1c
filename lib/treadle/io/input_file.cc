#include "treadle/io/input_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "treadle/base/check.h"

namespace treadle {
namespace {

struct Mapping {
  Mapping() = default;
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (size > 0) munmap(data, size);
  }

  char* data = nullptr;
  size_t size = 0;
};

class Input {
 public:
  Input(const std::string& path, size_t max_bytes, bool (*is_binary)(std::string_view))
      : name_(InputName(path)),
        max_bytes_(max_bytes),
        is_binary_(is_binary),
        descriptor_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    Check(descriptor_ >= 0);
  }
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;
  ~Input() { close(descriptor_); }

  FileBytes Load() {
    struct stat status {};
    Check(fstat(descriptor_, &status) == 0);
    // Files under /proc claim to be empty, and the standard input may be part read.
    const bool mappable =
        S_ISREG(status.st_mode) && status.st_size > 0 && lseek(descriptor_, 0, SEEK_CUR) == 0;
    const size_t size = mappable ? Map(status.st_size) : Drain();
    Require(Fits(size), "{} is larger than the limit of {} MiB{}", name_, max_bytes_ >> 20,
            is_binary_ != nullptr ? ", and is in none of the binary formats" : "");
    return {{mapping_->data, size}, mapping_};
  }

 private:
  void Check(bool ok) const {
    if (!ok) Fail<Error>("cannot read {}: {}", name_, std::strerror(errno));
  }

  bool Fits(size_t size) const {
    return size <= max_bytes_ || (is_binary_ != nullptr && is_binary_({mapping_->data, size}));
  }

  void Adopt(void* data, size_t size) {
    Check(data != MAP_FAILED);
    mapping_->data = static_cast<char*>(data);
    mapping_->size = size;
    // Fewer page faults, and larger reads from the disk. It is only advice, and may fail.
    madvise(data, size, MADV_HUGEPAGE);
  }

  size_t Map(size_t size) {
    Adopt(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor_, 0),
          size);
    return size;
  }

  // The mapping grows by moving pages, so a stream is never copied.
  size_t Drain() {
    constexpr size_t kStart = size_t{1} << 20;
    constexpr size_t kLargestStep = size_t{32} << 20;
    Adopt(mmap(nullptr, kStart, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
          kStart);
    size_t size = 0;
    while (Fits(size)) {
      if (size == mapping_->size) {
        const size_t grown = size + std::min(size, kLargestStep);
        Adopt(mremap(mapping_->data, size, grown, MREMAP_MAYMOVE), grown);
      }
      const ssize_t count = read(descriptor_, mapping_->data + size, mapping_->size - size);
      if (count == 0) break;
      Check(count > 0 || errno == EINTR);
      size += std::max<ssize_t>(count, 0);
    }
    return size;
  }

  std::string name_;
  size_t max_bytes_;
  bool (*is_binary_)(std::string_view);
  std::shared_ptr<Mapping> mapping_ = std::make_shared<Mapping>();
  int descriptor_;
};

}  // namespace

std::string InputName(const std::string& path) { return path == "-" ? "the standard input" : path; }

std::string ReadFile(const std::string& path, size_t max_bytes) {
  return std::string(Input(path, max_bytes, nullptr).Load().bytes);
}

FileBytes MapFile(const std::string& path, bool (*is_binary)(std::string_view head)) {
  return Input(path, kMaxListBytes, is_binary).Load();
}

}  // namespace treadle
