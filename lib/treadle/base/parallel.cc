#include "treadle/base/parallel.h"

#include <omp.h>

#include <atomic>
#include <exception>

namespace treadle {

int HostThreads() {
  if (omp_in_parallel() != 0 || omp_get_max_active_levels() == 0) return 1;
  return std::min(omp_get_max_threads(), omp_get_thread_limit());
}

void ParallelFor(int64_t count, const std::function<void(int64_t, int)>& body) {
  if (count <= 1 || HostThreads() == 1) {
    for (int64_t index = 0; index < count; ++index) body(index, 0);
    return;
  }
  std::exception_ptr failure;
  int64_t failed_at = count;
  const int64_t firsts = std::min<int64_t>(count, HostThreads());
  std::atomic<int64_t> next = firsts;
#pragma omp parallel
  {
    const int thread = omp_get_thread_num();
    // Each thread's first index is its own number, so that loops which split their data evenly
    // find it in the same cache. The team may be smaller than was asked for.
#pragma omp for schedule(static, 1) nowait
    for (int64_t first = 0; first < firsts; ++first) {
      for (int64_t index = first; index < count; index = next++) {
        try {
          body(index, thread);
        } catch (...) {
#pragma omp critical(treadle_parallel_for)
          if (index < failed_at) {
            failed_at = index;
            failure = std::current_exception();
          }
        }
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace treadle
