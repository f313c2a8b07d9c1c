// From occupancies to the gradient of the logits.
#include <array>
#include <cstring>
#include <vector>

#include "treadle/backend/host_memory.h"
#include "treadle/base/parallel.h"
#include "treadle/cpu/cpu_loss.h"
#include "treadle/cpu/folded_frame.h"
#include "treadle/cpu/row_tasks.h"
#include "treadle/kernels/row_gradient.h"
#include "treadle/kernels/skipping.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "treadle/cpu/gradient.cc"
#include <hwy/foreach_target.h>

#include "treadle/cpu/row_block-inl.h"
#include "treadle/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::HWY_NAMESPACE {
namespace {

// Rows that are kept wait in a block, which gives memory time to fetch them.
template <class Real>
class GradientWriter {
 public:
  GradientWriter(const GradientArgs& args, TaskRows& logits, TaskRows& gradient)
      : args_(args), logits_(logits), gradient_(gradient), norms_(args.rules) {}

  HWY_NOINLINE HWY_FLATTEN void Run(const RowTask& task) {
    const Cells cells = args_.cells;  // A copy cannot alias the results.
    for (int64_t item = task.begin; item < task.end;) {
      const RowRun run = NextRun(args_.cells, args_.logits, task, item);
      const char* in = logits_.Start(run);
      char* out = gradient_.Start(run);
      const float cutoff = args_.cutoffs[run.b];
      int written = 0;
      for (int row = run.live.begin; row < run.live.end; ++row) {
        const Cell cell = run.CellOf(row);
        if (!Keeps(RowMass<Real>(cells, cell), cutoff)) continue;
        Zero(out, {written, row});
        written = row + 1;
        const char* logits = in + row * logits_.pitch();
        __builtin_prefetch(logits);
        __builtin_prefetch(logits + 64);
        __builtin_prefetch(logits + 128);
        rows_[size_++] = {RowSite<Real>::At(cells, args_.rules, cell), logits,
                          out + row * gradient_.pitch(), run.b};
        if (size_ == kRows) Flush();
      }
      Zero(out, {written, run.count});
    }
    Flush();
  }

 private:
  static constexpr int kRows = kBlockRows<Real>;

  struct Row {
    RowSite<Real> site;
    const void* logits;
    char* gradient;
    int b;
  };

  HWY_INLINE void Zero(char* start, Span rows) const {
    if (rows.size() == 0) return;
    const int64_t pitch = gradient_.pitch();
    const int64_t bytes = int64_t{args_.rules.vocabulary.size} * SizeOf(gradient_.dtype());
    if (pitch == bytes || gradient_.copied()) {
      std::memset(start + rows.begin * pitch, 0, rows.size() * pitch);
    } else {
      for (int row = rows.begin; row < rows.end; ++row) std::memset(start + row * pitch, 0, bytes);
    }
  }

  HWY_NOINLINE HWY_FLATTEN void Flush() {
    const RowRules rules = args_.rules;
    for (int i = 0; i < size_; ++i) {
      const Row& row = rows_[i];
      const auto statistics =
          RowStatistics<Real>::Load(rules, row.site.records + args_.cells.slots);
      rest_[i] = statistics.rest;
      rest_max_[i] = statistics.rest_max;
      argmax_[i] = statistics.argmax;
      norms_.Pick(rules, i, row.site, {row.logits, logits_.dtype()});
    }
    norms_.Complete(rules, rest_, rest_max_);
    for (int i = 0; i < size_; ++i) {
      const Row& row = rows_[i];
      const Real scale =
          args_.scales != nullptr ? static_cast<const Real*>(args_.scales)[row.b] : 1;
      const RowSite<Real> site = args_.cells.frame_rows ? Fold(row) : row.site;
      Write(row, RowGradient<Real>(rules, site, norms_[i], argmax_[i], scale), scale);
    }
    size_ = 0;
  }

  HWY_NOINLINE RowSite<Real> Fold(const Row& row) {
    return frame_.Fold(args_.cells, args_.rules, row.b, row.site);
  }

  HWY_INLINE void Write(const Row& row, const RowGradient<Real>& gradient, Real scale) {
    const RowReader<Real> logit{row.logits, logits_.dtype()};
    patches_.resize(gradient.patches());
    for (int i = 0; i < gradient.patches(); ++i) patches_[i] = gradient.PatchAt(i, logit);
    if (gradient.factor == 0) {
      Zero(row.gradient, {0, 1});
    } else {
      WriteDense(logit, gradient, scale, row.gradient);
    }
    for (const Patch<Real>& patch : patches_) {
      if (patch.unit >= 0) StoreFloat(row.gradient, gradient_.dtype(), patch.unit, patch.value);
    }
  }

  // scale * clamp(factor * exp(logit - shift)) for each token. `out` may be the logits: the last
  // vector, which overlaps the one before it, is read first.
  HWY_INLINE void WriteDense(const RowReader<Real>& in, const RowGradient<Real>& row, Real scale,
                             void* out) const {
    const RowTag<Real> d;
    const int count = args_.rules.vocabulary.tokens;
    const int last = std::max(count - kRows, 0);
    const DType out_dtype = gradient_.dtype();
    const char* next = static_cast<const char*>(in.row) + 2 * logits_.pitch();
    const int64_t size = SizeOf(in.dtype);
    const auto limit = static_cast<Real>(args_.rules.clamp);
    const auto shift = Splat(d, row.shift);
    const auto factor = Splat(d, row.factor * scale);
    const auto bound = Splat(d, limit * std::abs(scale));
    const auto tail = LoadFloats(d, in.row, in.dtype, last);
    for (int i = 0; i < count; i += kRows) {
      __builtin_prefetch(next + i * size);
      const auto logits = i < last ? LoadFloats(d, in.row, in.dtype, i) : tail;
      auto value = hn::Mul(factor, ExpOf(d, hn::Sub(logits, shift)));
      if (limit < kInfinity) {
        value = hn::IfThenElse(hn::Gt(hn::Abs(value), bound), hn::CopySign(bound, value), value);
      }
      StoreFloats(value, d, out, out_dtype, std::min(i, last));
    }
  }

  const GradientArgs& args_;
  TaskRows& logits_;
  TaskRows& gradient_;
  std::array<Row, kRows> rows_{};
  int size_ = 0;
  Lanes<Real> rest_{};
  Lanes<Real> rest_max_{};
  std::array<int, kRows> argmax_{};
  BlockNorms<Real> norms_;
  std::vector<Patch<Real>> patches_;
  FoldedFrame<Real> frame_;
};

}  // namespace

void GradientTask(const GradientArgs& args, const RowTask& task, TaskRows& logits,
                  TaskRows& gradient) {
  if (args.cells.real == DType::kFloat64)
    return GradientWriter<double>(args, logits, gradient).Run(task);
  GradientWriter<float>(args, logits, gradient).Run(task);
}

}  // namespace treadle::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle {
namespace {

// `cells` is a copy, so that it cannot alias the counts.
template <class Real>
float FindCutoff(const Cells cells, int b, double share) {
  std::array<uint32_t, kMassBins> counts{};
  for (int t = 0; t < cells.utterances[b].frames; ++t) {
    const Span rows = cells.RowsAt(b, t);
    for (int u = rows.begin; u < rows.end; ++u) {
      ++counts[MassBin(static_cast<float>(RowMass<Real>(cells, {b, t, u})))];
    }
  }
  return CutoffFor(counts.data(), share);
}

// The caller's buffer is usually fresh, and its page faults cost more than all the arithmetic.
void AskForHugePages(const Cells& cells, const Rows& gradient, int outputs) {
  if (gradient.layout == RowLayout::kListed) return;
  const bool packed = gradient.layout == RowLayout::kPacked;
  const int64_t span =
      packed ? gradient.count * gradient.row_stride : cells.batch * gradient.batch_stride;
  const int64_t rows = gradient.count * (packed ? 1 : int64_t{cells.batch} * cells.frames);
  if (span == rows * outputs) AdviseHugePages(gradient.data, span * SizeOf(gradient.dtype));
}

}  // namespace

HWY_EXPORT(GradientTask);

void CpuLoss::FindCutoffs(const Cells& cells, double share, float* cutoffs) {
  const auto find = cells.real == DType::kFloat64 ? FindCutoff<double> : FindCutoff<float>;
  const int64_t together = CeilDiv<int64_t>(4096, int64_t{cells.frames} * cells.width);
  ParallelRanges(cells.batch, together, [&](int64_t begin, int64_t end) {
    for (auto b = static_cast<int>(begin); b < end; ++b) cutoffs[b] = find(cells, b, share);
  });
}

void CpuLoss::Gradient(const GradientArgs& args) {
  const int outputs = args.rules.vocabulary.size;
  AskForHugePages(args.cells, args.gradient, outputs);
  const std::vector<RowTask> tasks = RowTasks(args.cells, args.gradient, outputs);
  std::vector<TaskRows> logits(HostThreads(), {args.cells, args.logits, outputs});
  std::vector<TaskRows> gradient(HostThreads(), {args.cells, args.gradient, outputs});
  ParallelFor(std::ssize(tasks), [&](int64_t task, int thread) {
    logits[thread].Fetch(tasks[task], [&](Cell cell) {
      return VisitReal(args.cells.real, [&]<class Real>(Real) {
        return Selected<Real>(args.cells, args.cutoffs, cell);
      });
    });
    gradient[thread].Open(tasks[task]);
    HWY_DYNAMIC_DISPATCH(GradientTask)(args, tasks[task], logits[thread], gradient[thread]);
    gradient[thread].PutBack();
  });
}

}  // namespace treadle
#endif
