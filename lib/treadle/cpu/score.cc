// From rows of logits to scores.
#include <array>
#include <utility>
#include <vector>

#include "treadle/base/parallel.h"
#include "treadle/cpu/cpu_loss.h"
#include "treadle/cpu/row_tasks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "treadle/cpu/score.cc"
#include <hwy/foreach_target.h>

#include "treadle/cpu/row_block-inl.h"
#include "treadle/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::HWY_NAMESPACE {
namespace {

// Lane i of the result is the sum, or the maximum, of the lanes of `vectors[i]`.
template <bool kMax, class Real, int kCount = kBlockRows<Real>>
HWY_INLINE hn::Vec<RowTag<Real>> Across(const Lanes<Real>* vectors) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kCount > 1) {
    const auto low = Across<kMax, Real, kCount / 2>(vectors);
    const auto high = Across<kMax, Real, kCount / 2>(vectors + kCount / 2);
    const auto even = hn::ConcatEven(RowTag<Real>(), high, low);
    const auto odd = hn::ConcatOdd(RowTag<Real>(), high, low);
    return kMax ? hn::Max(even, odd) : hn::Add(even, odd);
  }
#endif
  return vectors->vector();
}

// A row's tokens, as vectors of which the last overlaps the one before it. With `kSplit`, two masks
// are added to them: log zero for a token to leave out, and 0 for the rest.
template <class Real, bool kSplit>
struct Tokens {
  using D = RowTag<Real>;

  RowReader<Real> logits;
  int count;
  const Real* blank_mask;
  const Real* label_mask;

  HWY_INLINE int last() const { return std::max(count - kBlockRows<Real>, 0); }

  HWY_INLINE hn::Vec<D> At(int i) const {
    const auto values = LoadFloats(D(), logits.row, logits.dtype, i);
    if constexpr (!kSplit) return values;
    return hn::Add(values, hn::Add(hn::LoadU(D(), blank_mask + i), hn::LoadU(D(), label_mask + i)));
  }

  // Each lane's maximum and its sum of exp(logit - shift). `fresh` marks the last vector's own
  // lanes. It also asks memory for what lies `ahead` bytes on.
  HWY_INLINE void Reduce(Real shift, hn::Mask<D> fresh, int64_t ahead, Lanes<Real>& maxima,
                         Lanes<Real>& sums) const {
    const char* next = static_cast<const char*>(logits.row) + ahead;
    const int64_t size = SizeOf(logits.dtype);
    __builtin_prefetch(next + last() * size);
    auto max = hn::IfThenElse(fresh, At(last()), Splat(D(), kLogZero));
    auto sum = ExpOf(D(), hn::Sub(max, Splat(D(), shift)));
    for (int i = 0; i < last(); i += kBlockRows<Real>) {
      __builtin_prefetch(next + i * size);
      const auto values = At(i);
      max = hn::Max(max, values);
      sum = hn::Add(sum, ExpOf(D(), hn::Sub(values, Splat(D(), shift))));
    }
    maxima = Lanes<Real>::Of(max);
    sums = Lanes<Real>::Of(sum);
  }

  // It has no early exit, which the processor could not predict.
  HWY_INLINE int FindFirst(Real value) const {
    const D d;
    auto first = Splat(d, count);
    auto index = hn::Iota(d, static_cast<Real>(last()));
    for (int i = last(); i > 0; i -= kBlockRows<Real>) {
      first = hn::IfThenElse(hn::Eq(At(i), Splat(d, value)), index, first);
      index = hn::Sub(index, Splat(d, kBlockRows<Real>));
    }
    first = hn::IfThenElse(hn::Eq(At(0), Splat(d, value)), hn::Iota(d, 0), first);
    const int found = static_cast<int>(hn::GetLane(hn::MinOfLanes(d, first)));
    return found < count ? found : -1;
  }
};

// A row is one long chain of dependent instructions, so its parts are taken a block of rows apart.
template <class Real, bool kSplit>
class RowScorer {
 public:
  RowScorer(const Cells& cells, const RowRules& rules, TaskRows& logits)
      : cells_(cells),
        rules_(rules),
        logits_(logits),
        ahead_(std::abs(logits.pitch()) < 1024 ? 2048 : 2 * logits.pitch()),
        masks_(kSplit ? 2 * rules.vocabulary.tokens + kRows + 1 : 0),
        blocks_{Block{BlockNorms<Real>(rules)}, Block{BlockNorms<Real>(rules)}} {
    if (kSplit) masks_[rules.vocabulary.tokens] = static_cast<Real>(kLogZero);
  }

  HWY_NOINLINE HWY_FLATTEN void Run(const Rows& rows, const RowTask& task) {
    const Cells cells = cells_;  // A copy cannot alias the blocks.
    for (int64_t item = task.begin; item < task.end;) {
      const RowRun run = NextRun(cells_, rows, task, item);
      const char* start = logits_.Start(run);
      const Real delay = DelayTerm<Real>(rules_, run.t, cells.utterances[run.b].frames);
      for (int row = run.live.begin; row < run.live.end;) {
        Block& block = *filling_;
        const int end = std::min(run.live.end, row + kRows - block.size);
        Row* out = &block.rows[block.size];
        for (block.size += end - row; row < end; ++row) {
          *out++ = {RowSite<Real>::At(cells, rules_, run.CellOf(row)),
                    start + row * logits_.pitch(), delay};
        }
        if (block.size == kRows) Turn();
      }
    }
    Turn();
    Turn();
  }

 private:
  using D = RowTag<Real>;
  static constexpr int kRows = kBlockRows<Real>;

  struct Row {
    RowSite<Real> site;
    const void* logits;
    Real delay;
  };

  struct Block {
    BlockNorms<Real> norms;
    std::array<Row, kRows> rows{};
    int size = 0;
  };

  RowReader<Real> LogitsOf(const Row& row) const { return {row.logits, logits_.dtype()}; }

  Tokens<Real, kSplit> TokensOf(const Row& row) const {
    const int tokens = rules_.vocabulary.tokens;
    if (!kSplit) return {LogitsOf(row), tokens};
    return {LogitsOf(row), tokens, &masks_[tokens - rules_.vocabulary.blank],
            &masks_[tokens - row.site.label]};
  }

  HWY_INLINE hn::Mask<D> FreshLanes() const {
    const int tokens = rules_.vocabulary.tokens;
    if (tokens < kRows) return hn::FirstN(D(), tokens);
    return hn::Not(hn::FirstN(D(), (kRows - tokens % kRows) % kRows));
  }

  // The last block's scores are written between this block's rows, while memory is fetching those.
  HWY_NOINLINE HWY_FLATTEN void Turn() {
    const Cells cells = cells_;
    const RowRules rules = rules_;
    Block& block = *filling_;
    Block& last = *normalized_;
    const auto fresh = FreshLanes();
    for (int i = 0; i < std::max(block.size, last.size); ++i) {
      if (i < last.size) {
        const Row& row = last.rows[i];
        const RowNorms<Real> norms = last.norms[i];
        RowStatistics<Real> statistics{norms.rest, norms.rest_max, -1};
        if (kSplit && rules.max_sets && norms.rest_max > kLogZero) {
          statistics.argmax = TokensOf(row).FindFirst(norms.rest_max);
        }
        statistics.Store(rules, row.site.records + cells.slots);
        WriteScores(cells, rules, row.site, norms, row.delay, LogitsOf(row));
      }
      if (i < block.size && rules.needs_summary()) {
        const Row& row = block.rows[i];
        TokensOf(row).Reduce(0, fresh, ahead_, maxima_[i], sums_[i]);
        block.norms.Pick(rules, i, row.site, LogitsOf(row));
      }
    }
    if (block.size > 0 && rules.needs_summary()) Normalize(block);
    last.size = 0;
    std::swap(filling_, normalized_);
  }

  HWY_INLINE void Normalize(Block& block) {
    const D d;
    const auto max = Across<true>(maxima_.data());
    // Logits of any usual size were exponentiated as they are. The others need a second pass.
    const auto usual = hn::And(hn::Gt(max, Splat(d, -40)), hn::Lt(max, Splat(d, 70)));
    const auto shifts = Lanes<Real>::Of(hn::IfThenZeroElse(usual, ShiftOf(d, max)));
    if (!hn::AllTrue(d, usual)) {
      for (int i = 0; i < block.size; ++i) {
        if (shifts[i] != 0)
          TokensOf(block.rows[i]).Reduce(shifts[i], FreshLanes(), 0, maxima_[i], sums_[i]);
      }
    }
    // Relative to the largest term, so that a confident row's normaliser is exactly its maximum.
    const auto largest = ExpOf(d, hn::Sub(ShiftOf(d, max), shifts.vector()));
    const auto rest = hn::Add(max, LogOf(d, hn::Div(Across<false>(sums_.data()), largest)));
    block.norms.Complete(rules_, Lanes<Real>::Of(rest), Lanes<Real>::Of(max));
  }

  const Cells& cells_;
  const RowRules& rules_;
  TaskRows& logits_;
  const int64_t ahead_;                      // How far ahead to prefetch, in bytes.
  std::vector<Real> masks_;                  // Log zero, with a row of zeros on either side.
  std::array<Lanes<Real>, kRows> maxima_{};  // Of each row of the block, by lane.
  std::array<Lanes<Real>, kRows> sums_{};
  std::array<Block, 2> blocks_;
  Block* filling_ = blocks_.data();
  Block* normalized_ = blocks_.data() + 1;
};

}  // namespace

void ScoreTask(const Cells& cells, const RowRules& rules, const Rows& rows, const RowTask& task,
               TaskRows& logits) {
  if (cells.real == DType::kFloat64) {
    if (rules.split()) return RowScorer<double, true>(cells, rules, logits).Run(rows, task);
    return RowScorer<double, false>(cells, rules, logits).Run(rows, task);
  }
  if (rules.split()) return RowScorer<float, true>(cells, rules, logits).Run(rows, task);
  RowScorer<float, false>(cells, rules, logits).Run(rows, task);
}

}  // namespace treadle::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle {

HWY_EXPORT(ScoreTask);

void CpuLoss::Score(const Cells& cells, const RowRules& rules, const Rows& logits) {
  const std::vector<RowTask> tasks = RowTasks(cells, logits, rules.vocabulary.size);
  std::vector<TaskRows> rows(HostThreads(), {cells, logits, rules.vocabulary.size});
  ParallelFor(std::ssize(tasks), [&](int64_t task, int thread) {
    rows[thread].Fetch(tasks[task], [](Cell) { return true; });
    HWY_DYNAMIC_DISPATCH(ScoreTask)(cells, rules, logits, tasks[task], rows[thread]);
  });
}

}  // namespace treadle
#endif
