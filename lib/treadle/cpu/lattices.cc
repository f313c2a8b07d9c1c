// Forward-backward over explicit lattices.
#include <algorithm>
#include <vector>

#include "treadle/base/parallel.h"
#include "treadle/cpu/cpu_loss.h"

namespace treadle {
namespace {

// One lattice of the batch, with its states numbered from 0.
class Lattice {
 public:
  Lattice(const LatticeArgs& args, int64_t b)
      : args_(args),
        begin_(args.first_arc[b]),
        end_(args.first_arc[b + 1]),
        first_state_(args.first_state[b]),
        alpha_(args.first_state[b + 1] - first_state_, kLogZero) {}

  template <class Semiring>
  double Forward() {
    if (alpha_.empty()) return kLogZero;
    alpha_[0] = 0;
    for (int64_t arc = begin_; arc < end_; ++arc) Add<Semiring>(alpha_[To(arc)], Entering(arc));
    return alpha_.back();
  }

  // Pushes each state's occupancy back along its arcs, in the shares by which they made its alpha.
  // That gives the same as a backward sweep, at one exponential per arc.
  void SpreadOccupancy() const {
    std::vector<double> occupancy(alpha_.size());
    occupancy.back() = 1;
    for (int64_t arc = end_ - 1; arc >= begin_; --arc) {
      const double reached = occupancy[To(arc)];
      args_.occupancies[arc] =
          reached == 0 ? 0 : reached * std::exp(Entering(arc) - alpha_[To(arc)]);
      occupancy[From(arc)] += args_.occupancies[arc];
    }
  }

  void MarkBestPath() const {
    if (std::isnan(alpha_.back())) return;
    std::vector<int64_t> best(alpha_.size());
    for (int64_t arc = end_ - 1; arc >= begin_; --arc) {
      if (Entering(arc) >= alpha_[To(arc)] - kTieTolerance) best[To(arc)] = arc;
    }
    for (size_t state = alpha_.size() - 1; state > 0; state = From(best[state])) {
      args_.occupancies[best[state]] = 1;
    }
  }

 private:
  template <class Semiring>
  static void Add(double& sum, double term) {
    sum = sum == kLogZero ? term : Semiring::Plus(sum, term);
  }
  int From(int64_t arc) const { return args_.sources[arc] - first_state_; }
  int To(int64_t arc) const { return args_.destinations[arc] - first_state_; }
  double Entering(int64_t arc) const { return alpha_[From(arc)] + args_.weights[arc]; }

  const LatticeArgs& args_;
  int64_t begin_;
  int64_t end_;
  int first_state_;
  std::vector<double> alpha_;
};

}  // namespace

void CpuLoss::SweepLattices(const LatticeArgs& args) {
  ParallelFor(args.batch, [&](int64_t b, int /*thread*/) {
    Lattice lattice(args, b);
    args.totals[b] = args.tropical ? lattice.Forward<TropicalSemiring>()
                                   : lattice.Forward<LogSemiring<double>>();
    if (args.occupancies == nullptr) return;
    std::fill(args.occupancies + args.first_arc[b], args.occupancies + args.first_arc[b + 1], 0);
    if (args.totals[b] == kLogZero) return;
    if (args.tropical) {
      lattice.MarkBestPath();
    } else {
      lattice.SpreadOccupancy();
    }
  });
}

void CpuLoss::SegmentSum(const SegmentSumArgs& args) {
  ParallelRanges(args.count, 1 << 14, [&](int64_t begin, int64_t end) {
    for (int64_t segment = begin; segment < end; ++segment) SumSegment(args, segment);
  });
}

}  // namespace treadle
