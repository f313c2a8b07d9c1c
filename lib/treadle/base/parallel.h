#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "treadle/base/export.h"

namespace treadle {

/// How many threads host work may use: OpenMP's setting, which PyTorch's `set_num_threads` and
/// OMP_NUM_THREADS both change. It is 1 inside a parallel loop.
TREADLE_API int HostThreads();

/// Calls `body(index, thread)` for each index below `count`, handing indices out as threads come
/// free; `thread` is below HostThreads(). If bodies throw, the lowest index's exception is
/// rethrown.
TREADLE_API void ParallelFor(int64_t count, const std::function<void(int64_t, int)>& body);

/// Likewise calls `body(begin, end)` for the ranges of `size` indices that make up [0, count).
template <class Body>
void ParallelRanges(int64_t count, int64_t size, const Body& body) {
  ParallelFor((count + size - 1) / size, [&](int64_t range, int /*thread*/) {
    body(range * size, std::min(count, (range + 1) * size));
  });
}

}  // namespace treadle
