// The score and gradient stages for logits that are a sum, am[t] + lm[u], and are never formed.
//
// With pa and pl the softmaxes of the two rows, a cell's normaliser is their dot product S, and all
// of an utterance's come from one matrix product. So does the dense part of each gradient. Where S
// underflows, the cell is computed directly. Smoothing mixes three scores of a token v:
//
//   joint   (ln pa[v] + ln pl[v] - ln S)
//   lm only  ln pl[v]
//   am only (ln pa[v] + ln g[v] - ln(pa . g)), where the unigram g is the mean of pl over u.
//
// Each stage works on rows, and a `Team` shares one row: a warp, or a lone thread. A member owns
// the tokens v with v % size == rank, so no two ever write one element.
#pragma once

#include "treadle/kernels/additive_args.h"

namespace treadle {

/// The stages for one utterance. `Team` is as in kernels/team.h; the softmax stages also need
/// Max().
template <class Real, class Team>
class AdditiveRows {
 public:
  TREADLE_HD AdditiveRows(const AdditiveArgs& args, int b, Team team = {})
      : team_(team),
        args_(args),
        cells_(args.cells),
        b_(b),
        size_(args.rules.vocabulary.size),
        frames_(args.cells.utterances[b].frames),
        lm_only_(static_cast<Real>(args.lm_only_scale)),
        am_only_(static_cast<Real>(args.am_only_scale)),
        joint_(static_cast<Real>(1 - args.lm_only_scale - args.am_only_scale)) {}

  template <AdditiveStage kStage>
  TREADLE_HD void Run(int row) const {
    using S = AdditiveStage;
    if constexpr (kStage == S::kAmSoftmax) Softmax(args_.am, row, args_.Reads(kStage, b_, row));
    if constexpr (kStage == S::kLmSoftmax) Softmax(args_.lm, row, args_.Reads(kStage, b_, row));
    if constexpr (kStage == S::kUnigramSums) SumUnigram(TokensOf(row));
    if constexpr (kStage == S::kUnigram) Share(TokensOf(row), Unigram(), kTiny);
    if constexpr (kStage == S::kScores) Score(row);
    if constexpr (kStage == S::kCoefficients) Coefficients(row);
    if constexpr (kStage == S::kColumnMasses) ColumnMasses(row);
    if constexpr (kStage == S::kUnigramGradient) UnigramGradient(TokensOf(row));
    if constexpr (kStage == S::kShareUnigramGradient) Share(TokensOf(row), SharedGradient(), 0);
    if constexpr (kStage == S::kAmGradient) AmGradient(row);
    if constexpr (kStage == S::kLmGradient) LmGradient(row);
  }

 private:
  // Below this, S may have lost digits, and a mass divided by it may overflow. It also floors g.
  static constexpr Real kTiny = std::is_same_v<Real, float> ? 1e-25 : 1e-290;

  TREADLE_HD static Real Times(Real factor, Real score) { return factor == 0 ? 0 : factor * score; }
  // Rows whose S underflows are so peaked that few of their terms count.
  TREADLE_HD static Real ExpOrZero(Real value) {
    return value < (std::is_same_v<Real, float> ? -30 : -60) ? 0 : std::exp(value);
  }
  TREADLE_HD static Real* At(void* array, int64_t index) {
    return static_cast<Real*>(array) + index;
  }
  TREADLE_HD bool Owns(int unit) const { return unit % team_.size == team_.rank; }
  TREADLE_HD Span TokensOf(int row) const {
    return Span{0, AdditiveArgs::kUnigramRow}.Shifted(row * AdditiveArgs::kUnigramRow) &
           Span{0, size_};
  }
  // With no path an utterance has no gradient, even where its loss of +inf brings one of +inf.
  TREADLE_HD Real Scale() const {
    const Real scale = args_.scales != nullptr ? static_cast<const Real*>(args_.scales)[b_] : 1;
    if (std::isfinite(scale)) return scale;
    for (int i = 0; i < Positions() * cells_.slots; ++i) {
      if (MassesOf(0)[i] != 0) return scale;
    }
    return 0;
  }
  TREADLE_HD Real* SoftmaxOf(const AdditiveSide& side, int row) const {
    return At(side.softmax, side.IndexOf(b_, row) * size_);
  }
  TREADLE_HD Real* GradientOf(const AdditiveSide& side, int row) const {
    return At(side.gradient, side.IndexOf(b_, row) * size_);
  }
  TREADLE_HD Real* Unigram() const { return SoftmaxOf(args_.lm, args_.lm.rows); }
  TREADLE_HD Real* SharedGradient() const { return GradientOf(args_.lm, args_.lm.rows); }
  TREADLE_HD Real* PairsOf(int t) const {
    return At(args_.pairs, args_.am.IndexOf(b_, t) * args_.lm.stored_rows);
  }
  TREADLE_HD Real* MassesOf(int u) const {
    return At(args_.column_masses, (int64_t{b_} * cells_.positions + u) * cells_.slots);
  }
  TREADLE_HD const Column& ColumnOf(int u, int slot) const {
    return cells_.ColumnsOf(b_)[u * cells_.record_size + slot];
  }
  TREADLE_HD Span PositionsAt(int t) const { return cells_.RowsAt(b_, t); }
  TREADLE_HD int Positions() const { return frames_ > 0 ? cells_.utterances[b_].labels + 1 : 0; }

  TREADLE_HD Real Logit(const AdditiveSide& side, int row, int v) const {
    return LoadFloat<Real>(side.logits.data, side.logits.dtype,
                           side.OffsetOf(b_, row) + v * side.logits.unit_stride);
  }
  TREADLE_HD Real LogProb(const AdditiveSide& side, int row, int v) const {
    return Logit(side, row, v) - *At(side.norms, side.IndexOf(b_, row));
  }
  TREADLE_HD Real Dot(const Real* first, const Real* second) const {
    Real sum = 0;
    for (int v = team_.rank; v < size_; v += team_.size) sum += first[v] * second[v];
    return team_.Sum(sum);
  }

  TREADLE_HD void Softmax(const AdditiveSide& side, int row, bool read) const {
    Real* out = SoftmaxOf(side, row);
    Real max = static_cast<Real>(kLogZero);
    for (int v = team_.rank; v < size_; v += team_.size) {
      out[v] = read ? Logit(side, row, v) : static_cast<Real>(kLogZero);
      max = Larger(max, out[v]);
    }
    max = ShiftFor(team_.Max(max));
    Real sum = 0;
    for (int v = team_.rank; v < size_; v += team_.size) sum += out[v] = std::exp(out[v] - max);
    sum = team_.Sum(sum);
    const Real inverse = sum == 0 ? 0 : 1 / sum;
    for (int v = team_.rank; v < size_; v += team_.size) out[v] *= inverse;
    if (team_.rank == 0) *At(side.norms, side.IndexOf(b_, row)) = ShiftFor(max + std::log(sum));
  }

  // The sums are a local array, so that on a GPU they are registers and no load waits for a store.
  TREADLE_HD void SumUnigram(Span tokens) const {
    constexpr int kOwned = AdditiveArgs::kUnigramRow / Team::size;
    const int first = tokens.begin + team_.rank;
    const int owned = Team::size > 1 ? kOwned : tokens.size();
    Real sums[kOwned] = {};
    for (int u = 0; u < args_.lm.rows; ++u) {
      const Real* softmax = SoftmaxOf(args_.lm, u);
      for (int i = 0; i < owned; ++i) {
        const int v = first + i * Team::size;
        sums[i] += Team::size == 1 || v < tokens.end ? softmax[v] : 0;
      }
    }
    for (int i = 0; i < owned; ++i) {
      const int v = first + i * Team::size;
      if (v < tokens.end) *At(args_.unigram_sums, int64_t{b_} * size_ + v) = sums[i];
    }
  }

  // The mean that makes g, which is also how its gradient gets back to each row that it averaged.
  TREADLE_HD void Share(Span tokens, Real* out, Real floor) const {
    const Span among = args_.batch_unigram ? Span{0, cells_.batch} : Span{b_, b_ + 1};
    const Real rows = static_cast<Real>(among.size()) *
                      (args_.batch_unigram ? args_.lm.rows : Larger(Positions(), 1));
    for (int v = tokens.begin + team_.rank; v < tokens.end; v += team_.size) {
      Real sum = 0;
      for (int b = among.begin; b < among.end; ++b)
        sum += *At(args_.unigram_sums, int64_t{b} * size_ + v);
      out[v] = floor + sum / rows;
    }
  }

  TREADLE_HD Real DirectLogSum(int t, int u) const {
    Real max = static_cast<Real>(kLogZero);
    for (int v = 0; v < size_; ++v)
      max = Larger(max, LogProb(args_.am, t, v) + LogProb(args_.lm, u, v));
    Real sum = 0;
    for (int v = 0; v < size_; ++v) {
      sum += ExpOrZero(LogProb(args_.am, t, v) + LogProb(args_.lm, u, v) - ShiftFor(max));
    }
    return max + std::log(sum);
  }

  TREADLE_HD void Score(int t) const {
    if (t >= frames_) return;
    const Real am_norm =
        am_only_ == 0 ? 0 : ShiftFor(std::log(Dot(SoftmaxOf(args_.am, t), Unigram())));
    const Real delay = DelayTerm<Real>(args_.rules, t, frames_);
    const Span positions = PositionsAt(t);
    for (int u = positions.begin + team_.rank; u < positions.end; u += team_.size) {
      Real* record = cells_.RecordOf<Real>({b_, t, u});
      const Real sum = PairsOf(t)[u];
      const Real norm = record[cells_.slots] = sum < kTiny ? DirectLogSum(t, u) : std::log(sum);
      for (int slot = 0; slot < cells_.slots; ++slot) {
        const Column& column = ColumnOf(u, slot);
        Real score = static_cast<Real>(kLogZero);
        if (column.unit >= 0) {
          score = Times(joint_ + am_only_, LogProb(args_.am, t, column.unit)) +
                  Times(joint_ + lm_only_, LogProb(args_.lm, u, column.unit)) -
                  joint_ * ShiftFor(norm);
          if (am_only_ != 0) score += am_only_ * (std::log(Unigram()[column.unit]) - am_norm);
        }
        record[slot] = Masked(score) + (column.kind == ColumnKind::kLabel ? delay : 0);
      }
    }
  }

  TREADLE_HD Real Occupancy(const Real* record, int u, int slot) const {
    return args_.rules.Emphasised(ColumnOf(u, slot), record[slot]);
  }
  TREADLE_HD Real Mass(const Real* record, int u) const {
    Real mass = 0;
    for (int slot = 0; slot < cells_.slots; ++slot) mass += Occupancy(record, u, slot);
    return mass;
  }
  TREADLE_HD bool Underflowed(const Real* record) const {
    return record[cells_.slots] < std::log(kTiny);
  }

  TREADLE_HD void Coefficients(int t) const {
    const Span positions = PositionsAt(t);
    Real* out = PairsOf(t);
    Real frame_mass = 0;
    for (int u = team_.rank; u < args_.lm.rows; u += team_.size) {
      out[u] = 0;
      if (!positions.contains(u)) continue;
      const Real* record = cells_.RecordOf<Real>({b_, t, u});
      const Real mass = Mass(record, u);
      frame_mass += mass;
      // Masses this small would only put slow subnormal numbers into the products.
      if (Underflowed(record) || mass < kTiny) continue;
      out[u] = joint_ * mass * std::exp(-record[cells_.slots]);
    }
    frame_mass = am_only_ * team_.Sum(frame_mass);
    if (frame_mass != 0) frame_mass /= Dot(SoftmaxOf(args_.am, t), Unigram());
    if (team_.rank == 0 && args_.lm.stored_rows > args_.lm.rows) out[args_.lm.rows] = frame_mass;
  }

  TREADLE_HD void ColumnMasses(int u) const {
    for (int slot = 0; slot < cells_.slots && u < Positions(); ++slot) {
      Real sum = 0;
      for (int t = team_.rank; t < frames_; t += team_.size) {
        if (PositionsAt(t).contains(u))
          sum += Occupancy(cells_.RecordOf<Real>({b_, t, u}), u, slot);
      }
      sum = team_.Sum(sum);
      if (team_.rank == 0) MassesOf(u)[slot] = sum;
    }
  }

  TREADLE_HD void UnigramGradient(Span tokens) const {
    Real* sums = At(args_.unigram_sums, int64_t{b_} * size_);
    for (int v = tokens.begin + team_.rank; v < tokens.end; v += team_.size) {
      sums[v] = Scale() * SharedGradient()[v];
    }
    for (int u = 0; u < Positions(); ++u) {
      for (int slot = 0; slot < cells_.slots; ++slot) {
        const int unit = ColumnOf(u, slot).unit;
        if (!tokens.contains(unit) || !Owns(unit)) continue;
        sums[unit] -= Scale() * am_only_ * MassesOf(u)[slot] / Unigram()[unit];
      }
    }
  }

  // Adds the share of a cell that the matrix product left out.
  TREADLE_HD void AddIfUnderflowed(int t, int u, Real scale, Real* out) const {
    const Real* record = cells_.RecordOf<Real>({b_, t, u});
    if (!Underflowed(record) || Mass(record, u) == 0) return;
    const Real factor = scale * joint_ * Mass(record, u);
    for (int v = team_.rank; v < size_; v += team_.size) {
      out[v] += factor *
                ExpOrZero(LogProb(args_.am, t, v) + LogProb(args_.lm, u, v) - record[cells_.slots]);
    }
  }

  TREADLE_HD void AmGradient(int t) const {
    Real* out = GradientOf(args_.am, t);
    const Real* softmax = SoftmaxOf(args_.am, t);
    const Real scale = Scale();
    const bool live = t < frames_;
    for (int v = team_.rank; v < size_; v += team_.size)
      out[v] = live ? scale * out[v] * softmax[v] : 0;
    const int blank = args_.rules.vocabulary.blank;
    const Real factor = scale * (joint_ + am_only_);
    Real blanks = 0;  // Every position reads the blank, so its sum is kept out of memory.
    for (Span positions = PositionsAt(t); positions.size() > 0; ++positions.begin) {
      const int u = positions.begin;
      AddIfUnderflowed(t, u, scale, out);
      for (int slot = 0; slot < cells_.slots; ++slot) {
        const int unit = ColumnOf(u, slot).unit;
        if (unit < 0 || !Owns(unit)) continue;
        const Real occupancy = Occupancy(cells_.RecordOf<Real>({b_, t, u}), u, slot);
        if (unit == blank)
          blanks += occupancy;
        else
          out[unit] -= factor * occupancy;
      }
    }
    if (live && Owns(blank)) out[blank] -= factor * blanks;
  }

  TREADLE_HD void LmGradient(int u) const {
    Real* out = GradientOf(args_.lm, u);
    const Real* softmax = SoftmaxOf(args_.lm, u);
    const bool live = u < Positions();
    const Real scale = Scale();
    Real mass = 0;
    for (int slot = 0; slot < cells_.slots && live; ++slot) mass += MassesOf(u)[slot];
    for (int v = team_.rank; v < size_; v += team_.size) {
      out[v] = live ? scale * softmax[v] * (out[v] + lm_only_ * mass) : 0;
    }
    if (am_only_ != 0 && (live || args_.batch_unigram)) {
      const Real* shared = SharedGradient();
      const Real mean = Dot(softmax, shared);
      for (int v = team_.rank; v < size_; v += team_.size)
        out[v] += softmax[v] * (shared[v] - mean);
    }
    if (!live) return;
    for (int slot = 0; slot < cells_.slots; ++slot) {
      const int unit = ColumnOf(u, slot).unit;
      if (unit >= 0 && Owns(unit)) out[unit] -= scale * (joint_ + lm_only_) * MassesOf(u)[slot];
    }
    if (!AnyUnderflowed(u)) return;
    for (int t = 0; t < frames_; ++t) {
      if (PositionsAt(t).contains(u)) AddIfUnderflowed(t, u, scale, out);
    }
  }

  // The lanes share the frames, each of which is a trip to memory.
  TREADLE_HD bool AnyUnderflowed(int u) const {
    Real count = 0;
    for (int t = team_.rank; t < frames_; t += team_.size) {
      if (PositionsAt(t).contains(u) && Underflowed(cells_.RecordOf<Real>({b_, t, u}))) ++count;
    }
    return team_.Sum(count) > 0;
  }

  Team team_;
  const AdditiveArgs& args_;
  const Cells& cells_;
  int b_;
  int size_;
  int frames_;
  Real lm_only_;
  Real am_only_;
  Real joint_;
};

}  // namespace treadle
