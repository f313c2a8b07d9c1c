#include "treadle/cpu/level_update.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "treadle/cpu/level_update.cc"
#include <hwy/foreach_target.h>

#include "treadle/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::HWY_NAMESPACE {
namespace {

// As in LogSemiring, values are double and the transcendentals are taken in `Real`. Two vectors of
// doubles fill one of floats, so a level is worked through in strips of that many.
using Wide = hn::CappedTag<double, kLevelPadding>;
using Values = hn::Vec<Wide>;
constexpr int kLanes = static_cast<int>(hn::MaxLanes(Wide()));

template <class Real>
constexpr int kParts = std::is_same_v<Real, float>&& HWY_TARGET != HWY_SCALAR ? 2 : 1;
template <class Real>
constexpr int kWidth = kParts<Real>* kLanes;

// The constructors here and below are written out because implicit ones lack the instruction set,
// which NEON's vectors need.
template <class Real>
struct Strip {
  HWY_INLINE Strip() {}  // NOLINT(modernize-use-equals-default)
  HWY_INLINE Values& operator[](int part) { return parts[part]; }
  HWY_INLINE const Values& operator[](int part) const { return parts[part]; }

  Values parts[kParts<Real>];
};

template <class Real>
using Fine = hn::CappedTag<Real, kWidth<Real>>;
template <class Real>
using FinePart = hn::Rebind<Real, Wide>;

template <class Real>
HWY_INLINE Values ToWide(hn::Vec<FinePart<Real>> fine) {
  if constexpr (std::is_same_v<Real, double>) {
    return fine;
  } else {
    return hn::PromoteTo(Wide(), fine);
  }
}

template <class Real>
HWY_INLINE hn::Vec<FinePart<Real>> PartOf(hn::Vec<Fine<Real>> fine, [[maybe_unused]] int part) {
  if constexpr (kParts<Real> == 1) {
    return fine;
  } else {
#if HWY_TARGET != HWY_SCALAR
    return part == 0 ? hn::LowerHalf(FinePart<Real>(), fine)
                     : hn::UpperHalf(FinePart<Real>(), fine);
#endif
  }
}

template <class Real>
HWY_INLINE hn::Vec<Fine<Real>> FineExp(const Strip<Real>& wide) {
  const FinePart<Real> part;
  if constexpr (std::is_same_v<Real, double>) {
    return ExpOf(Wide(), wide[0]);
  } else {
#if HWY_TARGET == HWY_SCALAR
    return ExpOf(part, hn::DemoteTo(part, wide[0]));
#else
    return ExpOf(Fine<Real>(), hn::Combine(Fine<Real>(), hn::DemoteTo(part, wide[1]),
                                           hn::DemoteTo(part, wide[0])));
#endif
  }
}

// The scores of the paths through `arcs` at the strip of positions from `u` on.
template <class Real>
HWY_INLINE Strip<Real> Through(const LevelArcs& arcs, int u) {
  const Wide d;
  Strip<Real> scores;
  for (int part = 0; part < kParts<Real>; ++part) {
    const int first = u + part * kLanes;
    const auto weights =
        hn::LoadU(FinePart<Real>(), static_cast<const Real*>(arcs.weights) + first);
    scores[part] = hn::Add(hn::LoadU(d, arcs.values + first), ToWide<Real>(weights));
  }
  if (HWY_LIKELY(arcs.positions.begin <= u && arcs.positions.end >= u + kWidth<Real>))
    return scores;
  for (int part = 0; part < kParts<Real>; ++part) {
    const Values positions = hn::Add(hn::Iota(d, part * kLanes), Splat(d, u));
    const auto present = hn::AndNot(hn::Lt(positions, Splat(d, arcs.positions.begin)),
                                    hn::Lt(positions, Splat(d, arcs.positions.end)));
    scores[part] = hn::IfThenElse(present, scores[part], Splat(d, kLogZero));
  }
  return scores;
}

// The tropical sum of `count` terms. Here and below, a NaN in any of them stays.
template <class Real>
HWY_INLINE Strip<Real> Best(const Strip<Real>* terms, int count) {
  Strip<Real> best = terms[0];
  for (int i = 1; i < count; ++i) {
    for (int part = 0; part < kParts<Real>; ++part) {
      const Values term = terms[i][part];
      best[part] =
          hn::IfThenElse(hn::Or(hn::Gt(term, best[part]), hn::IsNaN(term)), term, best[part]);
    }
  }
  return best;
}

// A sum in the log semiring is `max` plus the logarithm of `sum`, or of 1 + `sum` for two terms.
template <class Real>
struct Unfinished {
  HWY_INLINE Unfinished() {}  // NOLINT(modernize-use-equals-default)
  HWY_INLINE Unfinished(const Strip<Real>& largest, hn::Vec<Fine<Real>> total, int terms)
      : max(largest), sum(total), count(terms) {}

  Strip<Real> max;
  hn::Vec<Fine<Real>> sum;
  int count;
};

template <class Real>
HWY_INLINE Unfinished<Real> StartLogSum(const Strip<Real>* terms, int count) {
  Strip<Real> max = terms[0];
  Strip<Real> gaps;
  if (count == 2) {  // One exponential will do.
    for (int part = 0; part < kParts<Real>; ++part) {
      const auto first = hn::Gt(terms[0][part], terms[1][part]);
      max[part] = hn::IfThenElse(first, terms[0][part], terms[1][part]);
      gaps[part] = hn::Sub(hn::IfThenElse(first, terms[1][part], terms[0][part]),
                           ShiftOf(Wide(), max[part]));
    }
    return {max, FineExp<Real>(gaps), count};
  }
  for (int i = 1; i < count; ++i) {
    for (int part = 0; part < kParts<Real>; ++part) max[part] = hn::Max(max[part], terms[i][part]);
  }
  auto sum = hn::Zero(Fine<Real>());
  for (int i = 0; i < count; ++i) {
    for (int part = 0; part < kParts<Real>; ++part)
      gaps[part] = hn::Sub(terms[i][part], ShiftOf(Wide(), max[part]));
    sum = hn::Add(sum, FineExp<Real>(gaps));
  }
  return {max, sum, count};
}

template <class Real>
HWY_INLINE Unfinished<Real> Start(bool tropical, std::span<const LevelArcs> all_arcs, int u) {
  if (all_arcs.size() == 2 && !tropical) {  // The usual case stays in registers.
    const Strip<Real> terms[] = {Through<Real>(all_arcs[0], u), Through<Real>(all_arcs[1], u)};
    return StartLogSum<Real>(terms, 2);
  }
  Strip<Real> terms[kMaxSteps];
  for (Values& part : terms[0].parts) part = Splat(Wide(), kLogZero);
  int count = 0;
  for (const LevelArcs& arcs : all_arcs) {
    if (arcs.positions.end > u && arcs.positions.begin < u + kWidth<Real>)
      terms[count++] = Through<Real>(arcs, u);
  }
  if (tropical || count < 2) return {Best<Real>(terms, count), hn::Zero(Fine<Real>()), 1};
  return StartLogSum<Real>(terms, count);
}

// A strip is one long chain of dependent instructions, so several are started before any is
// finished.
template <class Real>
void Update(bool tropical, std::span<const LevelArcs> arcs, Span positions, double* out) {
  const Fine<Real> fine;
  for (int u = positions.begin; u < positions.end;) {
    Unfinished<Real> strips[16];
    Unfinished<Real>* end = strips;
    for (int first = u; first < positions.end && end < std::end(strips); first += kWidth<Real>) {
      *end++ = Start<Real>(tropical, arcs, first);
    }
    for (const auto& [max, sum, count] : std::span(strips, end)) {
      const auto correction =
          count == 1 ? sum : (count == 2 ? LogOfOnePlus(fine, sum) : LogOf(fine, sum));
      for (int part = 0; part < kParts<Real> && u < positions.end; ++part, u += kLanes) {
        hn::StoreU(hn::Add(max[part], ToWide<Real>(PartOf<Real>(correction, part))), Wide(),
                   out + u);
      }
    }
  }
}

template <class Real>
void Occupy(const LevelArcs& arcs, Span positions, const double* alpha, double total) {
  const Wide d;
  const int skipped = (arcs.positions.begin - positions.begin) / kLanes * kLanes;
  for (int u = positions.begin + skipped; u < arcs.positions.end; u += kWidth<Real>) {
    Strip<Real> scores = Through<Real>(arcs, u);
    for (int part = 0; part < kParts<Real>; ++part) {
      const Values before = hn::Sub(hn::LoadU(d, alpha + u + part * kLanes), Splat(d, total));
      scores[part] = hn::Add(before, scores[part]);
    }
    const auto occupancies = FineExp<Real>(scores);
    for (int part = 0; part < kParts<Real> && u + part * kLanes < arcs.positions.end; ++part) {
      hn::StoreU(PartOf<Real>(occupancies, part), FinePart<Real>(),
                 static_cast<Real*>(arcs.weights) + u + part * kLanes);
    }
  }
}

}  // namespace

void UpdateLevelOn(DType real, bool tropical, std::span<const LevelArcs> arcs, Span positions,
                   double* out) {
  (real == DType::kFloat64 ? Update<double> : Update<float>)(tropical, arcs, positions, out);
}

void OccupyLevelOn(DType real, const LevelArcs& arcs, Span positions, const double* alpha,
                   double total) {
  (real == DType::kFloat64 ? Occupy<double> : Occupy<float>)(arcs, positions, alpha, total);
}

}  // namespace treadle::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle {

HWY_EXPORT(UpdateLevelOn);
HWY_EXPORT(OccupyLevelOn);

void UpdateLevel(DType real, bool tropical, std::span<const LevelArcs> arcs, Span positions,
                 double* out) {
  HWY_DYNAMIC_DISPATCH(UpdateLevelOn)(real, tropical, arcs, positions, out);
}

void WeightsToOccupancies(DType real, const LevelArcs& arcs, Span positions, const double* alpha,
                          double total) {
  HWY_DYNAMIC_DISPATCH(OccupyLevelOn)(real, arcs, positions, alpha, total);
}

}  // namespace treadle
#endif
