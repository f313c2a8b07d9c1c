// Several rows at once, a row to a lane. Taken one at a time, the chain of exponentials and
// logarithms in a row's normalisers costs as much as summing a few hundred logits. Highway includes
// this once per instruction set.
#if defined(TREADLE_CPU_ROW_BLOCK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_ROW_BLOCK_INL_H_
#undef TREADLE_CPU_ROW_BLOCK_INL_H_
#else
#define TREADLE_CPU_ROW_BLOCK_INL_H_
#endif

#include <array>
#include <vector>

#include "treadle/cpu/row_tasks.h"
#include "treadle/cpu/simd-inl.h"
#include "treadle/kernels/row.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::HWY_NAMESPACE {

template <class Real>
using RowTag = hn::CappedTag<Real, kLeastRow>;

template <class Real>
inline constexpr int kBlockRows = static_cast<int>(hn::MaxLanes(RowTag<Real>()));

/// A vector as a number, for RowNorms. That is compiled for no instruction set in particular, so
/// this holds a plain array and its functions are not forced inline.
template <class Real>
class Lanes {
 public:
  using Vector = hn::Vec<RowTag<Real>>;

  Lanes() = default;
  explicit Lanes(double value) { Set(Splat(RowTag<Real>(), value)); }
  static HWY_INLINE Lanes Of(Vector vector) {
    Lanes lanes;
    lanes.Set(vector);
    return lanes;
  }

  HWY_INLINE Vector vector() const { return hn::LoadU(RowTag<Real>(), values_.data()); }
  Real& operator[](int lane) { return values_[lane]; }
  Real operator[](int lane) const { return values_[lane]; }

  Lanes operator+(const Lanes& other) const { return Of(hn::Add(vector(), other.vector())); }
  Lanes operator-(const Lanes& other) const { return Of(hn::Sub(vector(), other.vector())); }

 private:
  HWY_INLINE void Set(Vector vector) { hn::StoreU(vector, RowTag<Real>(), values_.data()); }

  std::array<Real, kBlockRows<Real>> values_;
};

template <class Real>
Lanes<Real> Larger(Lanes<Real> a, Lanes<Real> b) {
  return a.Of(hn::IfThenElse(hn::Gt(a.vector(), b.vector()), a.vector(), b.vector()));
}
template <class Real>
Lanes<Real> Smaller(Lanes<Real> a, Lanes<Real> b) {
  return a.Of(hn::IfThenElse(hn::Lt(a.vector(), b.vector()), a.vector(), b.vector()));
}
template <class Real>
Lanes<Real> ShiftFor(Lanes<Real> max) {
  return max.Of(ShiftOf(RowTag<Real>(), max.vector()));
}
template <class Real>
Lanes<Real> Exp(Lanes<Real> value) {
  return value.Of(ExpOf(RowTag<Real>(), value.vector()));
}
template <class Real>
Lanes<Real> Log(Lanes<Real> value) {
  return value.Of(LogOf(RowTag<Real>(), value.vector()));
}

/// The normalisers of up to kBlockRows rows.
template <class Real>
class BlockNorms {
 public:
  explicit BlockNorms(const RowRules& rules)
      : durations_(rules.log_probs ? 0 : rules.vocabulary.size - rules.vocabulary.tokens,
                   Lanes<Real>(0)) {}

  /// Takes the few logits of a row that its normalisers depend on.
  HWY_INLINE void Pick(const RowRules& rules, int row, const RowSite<Real>& site,
                       const RowReader<Real>& logit) {
    if (rules.split()) {
      norms_.label_logit[row] = site.LabelLogit(logit);
      blank_logit_[row] = logit(rules.vocabulary.blank);
    }
    for (int unit = rules.vocabulary.tokens; Lanes<Real> & lanes : durations_)
      lanes[row] = logit(unit++);
  }

  /// Once the rows are picked.
  HWY_INLINE void Complete(const RowRules& rules, const Lanes<Real>& rest,
                           const Lanes<Real>& rest_max) {
    norms_.rest = rest;
    norms_.rest_max = rest_max;
    norms_.Complete(rules, [&](int unit) {
      return unit < rules.vocabulary.tokens ? blank_logit_
                                            : durations_[unit - rules.vocabulary.tokens];
    });
  }

  HWY_INLINE RowNorms<Real> operator[](int row) const {
    return {norms_.rest[row],  norms_.rest_max[row], norms_.label_logit[row], norms_.non_blank[row],
            norms_.token[row], norms_.blank[row],    norms_.duration[row]};
  }

 private:
  RowNorms<Lanes<Real>> norms_{};
  Lanes<Real> blank_logit_{};
  std::vector<Lanes<Real>> durations_;
};

}  // namespace treadle::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
