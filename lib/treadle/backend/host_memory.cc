#include "treadle/backend/host_memory.h"

#include <sys/mman.h>

#include <cstdlib>

#include "treadle/base/check.h"

namespace treadle {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

class AlignedAllocator final : public Allocator {
 public:
  void* Allocate(size_t bytes) override {
    void* block = nullptr;
    if (posix_memalign(&block, 64, bytes) != 0) {
      Fail<OutOfMemory>("out of memory: cannot allocate {} bytes on the host", bytes);
    }
    AdviseHugePages(block, bytes);
    return block;
  }
  void Free(void* block, size_t /*bytes*/) noexcept override { std::free(block); }
};

}  // namespace

void AdviseHugePages(void* data, size_t bytes) {
  void* begin = data;
  if (bytes < 2 * kHugePage || std::align(kHugePage, kHugePage, begin, bytes) == nullptr) return;
  madvise(begin, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // Only advice: it may fail.
}

std::shared_ptr<Allocator> HostAllocator() {
  static const auto kAllocator = std::make_shared<AlignedAllocator>();
  return kAllocator;
}

}  // namespace treadle
