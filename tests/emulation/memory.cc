// Device memory: one mapping, which is closed to the host except while device work runs.
#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "emulation.h"

namespace treadle::emulation {
namespace {

constexpr size_t kAddressSpace = size_t{64} << 30;
// Tests touch little of such a block. It gets no poison and stays open, which saves much time.
constexpr size_t kSparseBlock = size_t{1} << 30;
constexpr size_t kMargin = 256;  // On each side of a block, and its alignment.
constexpr size_t kPage = 4096;

struct Memory {
  std::recursive_mutex mutex;
  char* base = static_cast<char*>(
      mmap(nullptr, kAddressSpace, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t used = 0;
  size_t sparse = 0;  // Taken from the end.
  int accesses = 0;
  std::map<void*, size_t> sizes;
  std::map<size_t, std::vector<char*>> unused;  // By RoomFor().
  std::set<const void*> pinned;

  void Protect(int protection) const { mprotect(base, used, protection); }
};

Memory& TheMemory() {
  static Memory& memory = *new Memory;  // Tensors may be freed after static destructors.
  return memory;
}

size_t RoomFor(size_t bytes) { return std::max(kPage, std::bit_ceil(bytes + 2 * kMargin)); }

bool IsPoison(const char* margin) {
  return std::string_view(margin, kMargin).find_first_not_of(static_cast<char>(kPoison)) ==
         std::string_view::npos;
}

}  // namespace

DeviceAccess::DeviceAccess() {
  TheMemory().mutex.lock();
  if (TheMemory().accesses++ == 0) TheMemory().Protect(PROT_READ | PROT_WRITE);
}

DeviceAccess::~DeviceAccess() {
  if (--TheMemory().accesses == 0) TheMemory().Protect(PROT_NONE);
  TheMemory().mutex.unlock();
}

void* AllocateDevice(size_t bytes) {
  if (bytes > kLargestBlock) return nullptr;
  const DeviceAccess access;
  Memory& memory = TheMemory();
  std::vector<char*>& unused = memory.unused[RoomFor(bytes)];
  if (unused.empty()) {
    if (memory.used + memory.sparse + RoomFor(bytes) > kAddressSpace) return nullptr;
    (bytes < kSparseBlock ? memory.used : memory.sparse) += RoomFor(bytes);
    unused.push_back(memory.base + (bytes < kSparseBlock ? memory.used - RoomFor(bytes)
                                                         : kAddressSpace - memory.sparse));
    mprotect(unused.back(), RoomFor(bytes), PROT_READ | PROT_WRITE);
  }
  char* room = unused.back();
  unused.pop_back();
  std::memset(room, kPoison, kMargin + (bytes < kSparseBlock ? bytes : 0));
  std::memset(room + kMargin + bytes, kPoison, kMargin);
  memory.sizes[room + kMargin] = bytes;
  return room + kMargin;
}

void* AllocatePinned(size_t bytes) {
  const std::lock_guard lock(TheMemory().mutex);
  void* block = std::malloc(bytes);
  TheMemory().pinned.insert(block);
  return block;
}

void RequireOffHost(const void* address, std::string_view user) {
  Memory& memory = TheMemory();
  const std::lock_guard lock(memory.mutex);
  const auto number = reinterpret_cast<uintptr_t>(address);
  if (address == nullptr || number - reinterpret_cast<uintptr_t>(memory.base) < kAddressSpace ||
      memory.pinned.contains(address)) {
    return;
  }
  char* page = const_cast<char*>(static_cast<const char*>(address)) - number % kPage;
  unsigned char resident = 0;
  if (mincore(page, 1, &resident) == 0) Abort(std::string(user) + " was given a host pointer");
}

void FreeDevice(void* block) {
  const DeviceAccess access;
  Memory& memory = TheMemory();
  const auto entry = memory.sizes.extract(block);
  if (entry.empty()) Abort("a block was freed that is not allocated");
  const size_t bytes = entry.mapped();
  char* room = static_cast<char*>(block) - kMargin;
  if (!IsPoison(room) || !IsPoison(room + kMargin + bytes)) {
    Abort("something wrote just outside a block of device memory");
  }
  // Opening and closing the mapping takes time for each page that is present.
  if (bytes > 16 * kPage) {
    madvise(room, RoomFor(bytes), MADV_DONTNEED);
  } else {
    std::memset(block, kPoison, bytes);
  }
  memory.unused[RoomFor(bytes)].push_back(room);
}

}  // namespace treadle::emulation
