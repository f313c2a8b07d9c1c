#include "treadle/model/windows.h"

#include <algorithm>

#include "treadle/nn/op_support.h"
#include "treadle/nn/ops.h"

namespace treadle::nn {
namespace {

// The windows that are computed at once.
struct Batch {
  Packing packing;
  std::vector<int> taken;  // Rows of the input.
  std::vector<int> kept;   // Rows of this batch's result.
  int frames = 0;
};

}  // namespace

Sequences InWindows(Tape& tape, const Sequences& x, int factor, int64_t width,
                    const Windows& windows, const std::function<Sequences(const Sequences&)>& run) {
  if (x.packing.rows() / factor <= windows.batch &&
      CeilDiv(x.packing.longest(), factor) <= windows.whole) {
    return run(x);
  }
  Packing packing;
  for (int b = 0; b < x.packing.size(); ++b) packing.Append(CeilDiv(x.packing.length(b), factor));
  const Tensor result = tape.Empty({packing.rows(), width}, tape.dtype());
  Batch batch;
  int64_t done = 0;
  const auto flush = [&] {
    const Shape shape = {batch.packing.rows(), x.rows.width()};
    const Sequences y = run({Gather(tape, x.rows, batch.taken, shape), batch.packing});
    CopyRows(tape, y.rows.value, batch.kept, result.Slice(0, done, done + std::ssize(batch.kept)));
    done += std::ssize(batch.kept);
    batch = {};
  };
  for (int b = 0; b < packing.size(); ++b) {
    const int length = packing.length(b);
    const int core =
        length <= windows.whole ? length : CeilDiv(length, CeilDiv(length, windows.core));
    for (int start = 0; start < length; start += core) {
      const int first = std::max(0, start - windows.context);
      const int end = std::min(length, start + core + windows.context);
      if (batch.frames > 0 && batch.frames + end - first > windows.batch) flush();
      const int last_row = std::min(x.packing.length(b), end * factor);
      for (int t = first * factor; t < last_row; ++t) batch.taken.push_back(x.packing.begin(b) + t);
      for (int t = start; t < std::min(length, start + core); ++t) {
        batch.kept.push_back(batch.frames + t - first);
      }
      batch.packing.Append(last_row - first * factor);
      batch.frames += end - first;
    }
  }
  flush();
  return {{result}, packing};
}

}  // namespace treadle::nn
