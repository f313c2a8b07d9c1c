// The machine under the stand-in headers: a GPU's threads and memory on one host thread.
//
// Each thread of a block is a fiber, which runs until it meets a barrier or a warp-wide operation.
// A warp runs as far as it can before the next one starts. Some launches take blocks, warps and
// lanes in rising order and some in falling order, so that a missing barrier changes the result;
// TREADLE_EMULATION_ORDER=rising or falling fixes one. What would be undefined on a GPU aborts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

#pragma GCC visibility push(default)

// NOLINTBEGIN: the names, and the conversion from a number, are CUDA's.
struct uint3 {
  unsigned x, y, z;
};
struct dim3 {
  constexpr dim3(unsigned across = 1, unsigned down = 1, unsigned deep = 1)
      : x(across), y(down), z(deep) {}
  unsigned x, y, z;
};

extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;
// NOLINTEND

namespace treadle::emulation {

inline constexpr size_t kSharedBytes = 227 << 10;
inline constexpr size_t kLargestBlock = size_t{8} << 30;
/// Fresh memory holds this byte: NaN as a float, -1 as an integer.
inline constexpr int kPoison = 0xFF;

/// Prints the message, with the running thread's place if there is one, and aborts.
[[noreturn]] void Abort(std::string_view message);

/// Runs `kernel` once for each thread. `shared` is the dynamic shared memory.
void RunGrid(dim3 blocks, dim3 threads, void* shared, size_t shared_bytes,
             const std::function<void()>& kernel);

/// The running thread's number in its block.
int ThreadInBlock();

/// Waits for every thread of the block that has not exited. All must come from the same line.
/// Returns how many of them passed `vote`.
int Barrier(int line, bool vote);

struct Exchanged {
  uint64_t value;   ///< What lane `source` gave; poison if it took no part.
  uint32_t ballot;  ///< The lanes whose value was not 0.
};

/// Waits for the lanes in `mask` that have not exited.
Exchanged Exchange(uint32_t mask, uint64_t value, int source);

/// Lets the block's other threads run until `ready()`. Waiting for ever is reported.
void WaitUntil(const std::function<bool()>& ready);

/// Device memory. The host faults if it touches it outside a DeviceAccess. Writing just before or
/// after a block is reported when the block is freed. Returns null if there is not enough.
void* AllocateDevice(size_t bytes);
void FreeDevice(void* block);
/// Aborts if `address` is the host's, and not pinned. `user` is what was given it.
void RequireOffHost(const void* address, std::string_view user);
/// Host memory that the device may use.
void* AllocatePinned(size_t bytes);

/// Opens device memory, and keeps other host threads out of the machine, for a scope.
class DeviceAccess {
 public:
  DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
  ~DeviceAccess();
};

}  // namespace treadle::emulation

#pragma GCC visibility pop
