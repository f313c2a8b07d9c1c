// One row of logits, from its cells' occupancies to its gradient. A backend does the part that is
// as long as the row, `factor * exp(logit - shift)`.
#pragma once

#include "treadle/kernels/row.h"

namespace treadle {

/// A NaN stays.
template <class Real>
TREADLE_HD Real Clamped(Real value, Real limit) {
  return value > limit ? limit : (value < -limit ? -limit : value);
}

/// One element of a row's gradient that the dense formula does not give.
template <class Real>
struct Patch {
  int unit;  ///< -1: there is none.
  Real value;
};

/// The gradient of one row, given its occupancies. Element v is Finish(factor * exp(logit -
/// shift)), which may overflow, unless a patch names v. Patches read logits, so work that is done
/// in place must compute them before it writes the row.
template <class Real>
class RowGradient {
 public:
  /// `argmax` is from the row's statistics, and `scale` is the gradient that reaches the
  /// utterance's loss.
  template <class Team = Alone>
  TREADLE_HD RowGradient(const RowRules& rules, const RowSite<Real>& site,
                         const RowNorms<Real>& norms, int argmax, Real scale, Team team = {})
      : rules_(rules),
        begin_(site.own.begin),
        end_(site.own.end),
        columns_(site.columns),
        record_(site.records),
        label_(site.label),
        argmax_(argmax),
        norms_(norms),
        scale_(scale),
        limit_(static_cast<Real>(rules.clamp)) {
    for (int i = begin_ + team.rank; i < end_; i += team.size) Count(i);
    const auto total = [&](auto&... parts) { ((parts = team.Sum(parts)), ...); };
    total(blank_, others_, durations_, mean_, sum_other_, at_label_, at_argmax_);
    // The mass that the softmax over the non-blank tokens spreads, and that softmax's normaliser.
    spread_ = rules.log_probs ? Real{0} : (rules.hat ? others_ : others_ + blank_);
    spread_norm_ = rules.hat ? ShiftFor(norms_.non_blank) : norms_.token;
    shift = rules.split() ? ShiftFor(norms_.rest_max) : spread_norm_;
    factor = spread_;
    if (rules.split()) {
      factor = Share(spread_, norms_.rest_max, spread_norm_) -
               Share(mean_, norms_.rest_max, norms_.non_blank) -
               Share(sum_other_, norms_.rest_max, norms_.rest);
    }
  }

  Real factor;  ///< If it is 0, the dense part is 0 whatever the exponential gives.
  Real shift;

  /// Clamps a token's gradient and scales it.
  TREADLE_HD Real Finish(Real value) const { return scale_ * Clamped(value, limit_); }

  TREADLE_HD int patches() const { return end_ - begin_ + rules_.extra_patches(); }

  /// No two patches name the same unit.
  template <class Logit>
  TREADLE_HD Patch<Real> PatchAt(int index, const Logit& logit) const {
    const int unit = UnitAt(index);
    if (unit < 0) return {-1, 0};
    int column = begin_ + index;
    if (column >= end_) {
      for (column = begin_; column < end_ && columns_[column].unit != unit;) ++column;
    }
    Real read = 0;
    for (; column >= 0 && column < end_; column = columns_[column].next) read += Occupancy(column);
    if (unit < rules_.vocabulary.tokens) return {unit, Finish(Expected(unit, logit(unit)) - read)};
    const Real spread = rules_.log_probs ? Real{0} : durations_;
    return {unit, scale_ * (Share(spread, logit(unit), norms_.duration) - read)};
  }

 private:
  // `mass` times the probability exp(logit - norm). No mass gives 0 even if the set is empty.
  TREADLE_HD static Real Share(Real mass, Real logit, Real norm) {
    return mass == 0 ? Real{0} : mass * std::exp(logit - norm);
  }

  TREADLE_HD int SplitPatches() const { return rules_.split() ? 3 : 0; }

  TREADLE_HD Real Occupancy(int column) const {
    return rules_.Emphasised(columns_[column], record_[column - begin_]);
  }

  TREADLE_HD void Count(int column) {
    const ColumnKind kind = columns_[column].kind;
    if (kind == ColumnKind::kNone) return;
    const Real occupancy = Occupancy(column);
    if (kind == ColumnKind::kDuration) {
      durations_ += occupancy;
    } else if (columns_[column].unit == rules_.vocabulary.blank) {
      blank_ += occupancy;
    } else {
      others_ += occupancy;
      if (kind == ColumnKind::kMeanToken) mean_ += occupancy;
      if (kind == ColumnKind::kSumOther) sum_other_ += occupancy;
      if (kind == ColumnKind::kMaxToken && LabelIsMax())
        at_label_ += occupancy;
      else if (kind == ColumnKind::kMaxToken || kind == ColumnKind::kMaxOther)
        at_argmax_ += occupancy;
    }
  }

  TREADLE_HD bool LabelIsMax() const {
    return norms_.label_logit > norms_.rest_max ||
           (norms_.label_logit == norms_.rest_max && label_ < argmax_);
  }

  // Patches come in three groups: the first column of each token, the tokens that a split row
  // treats apart, and the durations.
  TREADLE_HD int UnitAt(int index) const {
    const int blank = rules_.vocabulary.blank;
    if (begin_ + index < end_) {
      const Column& column = columns_[begin_ + index];
      const bool apart = rules_.split() &&
                         (column.unit == blank || column.unit == label_ || column.unit == argmax_);
      const bool first = column.previous < begin_ && column.kind != ColumnKind::kDuration;
      return first && !apart ? column.unit : -1;
    }
    index -= end_ - begin_;
    if (index >= SplitPatches()) return rules_.vocabulary.tokens + index - SplitPatches();
    return index == 0 ? blank : (index == 1 ? label_ : argmax_);
  }

  // A token's gradient, apart from the columns that read it by name.
  TREADLE_HD Real Expected(int unit, Real logit) const {
    if (unit == rules_.vocabulary.blank) {
      return Share(rules_.log_probs ? Real{0} : others_ + blank_, logit, norms_.blank);
    }
    Real value = Share(spread_, logit, spread_norm_);
    if (!rules_.sets) return value;
    value -= Share(mean_, logit, norms_.non_blank);
    if (unit == label_) return value - at_label_;
    value -= Share(sum_other_, logit, norms_.rest);
    return unit == argmax_ ? value - at_argmax_ : value;
  }

  const RowRules& rules_;
  int begin_;  // The utterance's columns that read this row.
  int end_;
  const Column* columns_;
  const Real* record_;
  int label_;
  int argmax_;
  RowNorms<Real> norms_;
  Real scale_;
  Real limit_;
  // Occupancies, summed by what they read. `others_` is all that read tokens other than the blank.
  Real blank_ = 0;
  Real others_ = 0;
  Real durations_ = 0;
  Real mean_ = 0;
  Real sum_other_ = 0;
  Real at_label_ = 0;
  Real at_argmax_ = 0;
  Real spread_;
  Real spread_norm_;
};

}  // namespace treadle
