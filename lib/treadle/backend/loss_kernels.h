// What a backend implements for the losses. Every pointer is the device's. The arguments are plain
// data, so that a GPU kernel can take them by value.
#pragma once

#include "treadle/kernels/plan.h"
#include "treadle/kernels/row.h"
#include "treadle/kernels/trellis.h"

namespace treadle {

struct SweepArgs {
  Cells cells;
  Schedule schedule;
  bool zero_infinity = false;
  /// [batch] of `loss_dtype`: LossOf() the total, or NaN for a bad utterance.
  void* losses = nullptr;
  DType loss_dtype = DType::kFloat32;
  /// Replace each record's scores by their occupancies, summed in the order of the steps.
  bool occupancies = false;
  /// Null, or zeroed [batch, frames, width, origin_count] of `cells.real`: the occupancy of each of
  /// the topology's steps, by the cell that it leaves. Pieces that continue a jump do not count.
  void* step_occupancies = nullptr;
  /// Null, or [batch, MaxPathArcs()] for TraceBack(), with the two that follow, each [batch].
  PathArc* paths = nullptr;
  int32_t* path_lengths = nullptr;
  double* path_costs = nullptr;
  /// Utterances are swept in groups whose trellises fit in this many bytes, or one at a time.
  size_t scratch_budget = 0;

  TREADLE_HD bool needs_beta() const {
    return occupancies || step_occupancies != nullptr || paths != nullptr;
  }
};

struct GradientArgs {
  Cells cells;  ///< Its records hold occupancies.
  RowRules rules;
  Rows logits;
  /// Of the logits' dtype (listed rows may differ), layout and shape, with strides of its own. It
  /// may be the logits. Every element is written: padding, skipped rows and bad utterances get
  /// zeros.
  Rows gradient;
  /// [batch] of `cells.real`: each loss's upstream gradient. Null is 1.
  const void* scales = nullptr;
  const float* cutoffs = nullptr;  ///< [batch], for Keeps().
};

/// Explicit acyclic lattices, one after another. States are numbered across the batch. Each lattice
/// runs from its first state to its last, every arc leads to a higher state, and arcs are sorted by
/// source. A lattice may have no states, and then has no path.
struct LatticeArgs {
  int batch = 0;
  int states = 0;
  int64_t arcs = 0;
  const int32_t* first_state = nullptr;  ///< [batch + 1]
  const int64_t* first_arc = nullptr;    ///< [batch + 1]
  const int32_t* sources = nullptr;      ///< [arcs]
  const int32_t* destinations = nullptr;
  const double* weights = nullptr;
  bool tropical = false;
  double* totals = nullptr;  ///< [batch]: the semiring's sum over the paths; log zero if none.
  /// Null, or [arcs]: each arc's occupancy. In the tropical semiring that is 1 on the best path,
  /// which is traced back by the first arc within kTieTolerance, and 0 elsewhere.
  double* occupancies = nullptr;
};

/// out[i] = base[i] + the sum of in[indices[k]] for k from first[i] to first[i + 1], in that order.
/// It carries scores to the arcs that read them, and occupancies back.
struct SegmentSumArgs {
  int64_t count = 0;
  const int64_t* first = nullptr;  ///< [count + 1]
  const int64_t* indices = nullptr;
  const double* base = nullptr;  ///< Null is 0.
  const void* in = nullptr;
  DType in_dtype = DType::kFloat64;
  void* out = nullptr;
  DType out_dtype = DType::kFloat64;
  const int64_t* places = nullptr;  ///< Null, or [count]: sum i goes to out[places[i]].
};

TREADLE_HD void SumSegment(const SegmentSumArgs& args, int64_t segment) {
  double sum = args.base != nullptr ? args.base[segment] : 0;
  for (int64_t k = args.first[segment]; k < args.first[segment + 1]; ++k) {
    sum += LoadFloat<double>(args.in, args.in_dtype, args.indices[k]);
  }
  StoreFloat(args.out, args.out_dtype, args.places != nullptr ? args.places[segment] : segment,
             sum);
}

class JointKernels;
enum class AdditiveStage : int32_t;
struct AdditiveArgs;
struct RangeArgs;

class LossKernels {
 public:
  virtual ~LossKernels() = default;

  /// Checks the batch and fills the tables of `args.cells`. A fault throws at once on the CPU. On a
  /// GPU the utterance is given no frames, and the fault is kept for Backend::RaisePending().
  virtual void Plan(const PlanArgs& args) = 0;

  /// Fills the records of the cells that `logits` has rows for. Padding is not read.
  virtual void Score(const Cells& cells, const RowRules& rules, const Rows& logits) = 0;

  /// Forward-backward over the implicit grid.
  virtual void Sweep(const SweepArgs& args) = 0;

  /// Sets `cutoffs[b]` by CutoffFor(), from the masses of each utterance's rows.
  virtual void FindCutoffs(const Cells& cells, double share, float* cutoffs) = 0;

  virtual void Gradient(const GradientArgs& args) = 0;

  /// Forward-backward over explicit lattices.
  virtual void SweepLattices(const LatticeArgs& args) = 0;

  virtual void SegmentSum(const SegmentSumArgs& args) = 0;

  /// AdditiveRows::Run() for each of the stage's rows of each utterance.
  virtual void RunAdditive(AdditiveStage stage, const AdditiveArgs& args) = 0;

  /// ChooseWindow() for each frame, and then ConnectWindows() for each utterance.
  virtual void FindRanges(const RangeArgs& args) = 0;

  virtual JointKernels& joint() = 0;
};

}  // namespace treadle
