// One row of logits, from its summary to its scores. row_gradient.h has the way back.
//
// A backend does the part that is as long as the row: a maximum and a sum of exponentials.
// Everything else concerns a few outputs and is written here. `Logit` is any callable that gives
// the row's logit at an index.
#pragma once

#include "treadle/kernels/cells.h"
#include "treadle/kernels/team.h"

namespace treadle {

/// How rows are read. It is the same for the whole batch.
struct RowRules {
  Vocabulary vocabulary;
  bool hat = false;
  bool log_probs = false;
  bool sets = false;      ///< Some column is a set of tokens.
  bool max_sets = false;  ///< Some column is the maximum of a set.
  double delay_penalty = 0;
  double fastemit_lambda = 0;
  double clamp = kInfinity;

  /// Whether summaries leave out the blank and, with `sets`, the next label. The sets are then
  /// summed directly: 1 - p(blank) - p(label) has no digits left once a model is confident.
  TREADLE_HD bool split() const { return hat || sets; }
  TREADLE_HD bool needs_summary() const { return !log_probs || sets; }
  /// How many statistics end a record: the summary's log-sum, and if split its maximum and argmax.
  TREADLE_HD int statistics() const { return split() ? 3 : 1; }
  /// How many patches a row's gradient has besides those of its columns.
  TREADLE_HD int extra_patches() const {
    return (split() ? 3 : 0) + vocabulary.size - vocabulary.tokens;
  }

  /// A column's occupancy as the gradient counts it: FastEmit gives labels more.
  template <class Real>
  TREADLE_HD Real Emphasised(const Column& column, Real occupancy) const {
    return column.kind == ColumnKind::kLabel ? occupancy * (1 + static_cast<Real>(fastemit_lambda))
                                             : occupancy;
  }

  /// The label that a split summary leaves out, or -1.
  TREADLE_HD int LabelOf(const Cells& cells, Cell cell) const {
    return sets ? cells.LabelsOf(cell.b)[cell.u] : -1;
  }
};

/// The reduction of a row's tokens.
template <class Real>
struct RowSummary {
  Real max = static_cast<Real>(kLogZero);
  Real sum = 0;     ///< Of exp(logit - ShiftFor(max)). It must be NaN if any logit is.
  int argmax = -1;  ///< The first index that has `max`. Needed only with `max_sets`.
};

/// A row's normalisers. `Real` may also be a vector, with a row to a lane.
template <class Real>
struct RowNorms {
  Real rest;         ///< The log-sum of the summarised tokens.
  Real rest_max;     ///< This and the next two matter only to split rows.
  Real label_logit;  ///< Of RowRules::LabelOf(); log zero if there is none.
  Real non_blank;    ///< The log-sum of all tokens but the blank.
  Real token;        ///< ln p(v) = logit - token.
  Real blank;        ///< Likewise for the blank, which HAT treats apart.
  Real duration;

  /// Sets the last four from the first three. It reads the blank if split, and the durations.
  template <class Logit>
  TREADLE_HD void Complete(const RowRules& rules, const Logit& logit) {
    const Vocabulary& vocabulary = rules.vocabulary;
    non_blank = rest;
    token = blank = ShiftFor(rest);
    duration = Real{0};
    if (rules.split()) {
      non_blank = LogAdd(rest, label_logit);
      blank = ShiftFor(LogAdd(rules.hat ? Real{0} : non_blank, logit(vocabulary.blank)));
      token = rules.hat ? ShiftFor(non_blank) + blank : blank;
    }
    if (rules.log_probs) {
      blank = token = Real{0};
    } else if (vocabulary.size > vocabulary.tokens) {
      auto max = static_cast<Real>(kLogZero);
      for (int v = vocabulary.tokens; v < vocabulary.size; ++v) max = Larger(max, logit(v));
      Real sum{0};
      for (int v = vocabulary.tokens; v < vocabulary.size; ++v) {
        sum = sum + Exp(logit(v) - ShiftFor(max));
      }
      duration = ShiftFor(max + Log(sum));
    }
  }
};

/// The records and columns of the cells that read one row.
template <class Real>
struct RowSite {
  Real* records;
  const Column* columns;  ///< The utterance's, of which those in `own` match `records`.
  Span own;
  int label;  ///< RowRules::LabelOf()

  TREADLE_HD static RowSite At(const Cells& cells, const RowRules& rules, Cell cell) {
    const int first = cell.u * cells.record_size;
    return {cells.RecordOf<Real>(cell),
            cells.ColumnsOf(cell.b),
            {first, first + cells.ReadersOf(cell) * cells.record_size},
            rules.LabelOf(cells, cell)};
  }

  template <class Logit>
  TREADLE_HD Real LabelLogit(const Logit& logit) const {
    return label >= 0 ? logit(label) : static_cast<Real>(kLogZero);
  }
};

/// What a row's first record keeps of its summary, after the scores.
template <class Real>
struct RowStatistics {
  Real rest;  ///< As in RowNorms. Only this one is kept unless the row is split.
  Real rest_max;
  int argmax;

  TREADLE_HD static RowStatistics Load(const RowRules& rules, const Real* from) {
    if (!rules.split()) return {from[0], from[0], -1};
    return {from[0], from[1], static_cast<int>(from[2])};
  }

  TREADLE_HD void Store(const RowRules& rules, Real* to) const {
    to[0] = rest;
    if (!rules.split()) return;
    to[1] = rest_max;
    to[2] = static_cast<Real>(argmax);
  }

  template <class Logit>
  TREADLE_HD RowNorms<Real> Norms(const RowRules& rules, const RowSite<Real>& site,
                                  const Logit& logit) const {
    RowNorms<Real> norms{rest, rest_max, site.LabelLogit(logit)};
    norms.Complete(rules, logit);
    return norms;
  }
};

/// What the delay penalty adds to a label at frame `t` of `frames`.
template <class Real>
TREADLE_HD Real DelayTerm(const RowRules& rules, int t, int frames) {
  return static_cast<Real>(rules.delay_penalty) * (static_cast<Real>(frames - 1 - 2 * t) / 2);
}

/// A score as it is stored. One from a mask such as -1e30 becomes log zero, because a sum of paths
/// that held it would have no digits left for the occupancies.
template <class Real>
TREADLE_HD Real Masked(Real score) {
  return score < static_cast<Real>(-1e11) ? static_cast<Real>(kLogZero) : score;
}

template <class Real, class Logit>
TREADLE_HD Real ScoreOf(const Column& column, const RowRules& rules, const RowNorms<Real>& norms,
                        Real delay, const Logit& logit) {
  if (column.unit >= 0) {
    Real norm = column.unit == rules.vocabulary.blank ? norms.blank : norms.token;
    if (column.kind == ColumnKind::kDuration) norm = norms.duration;
    return logit(column.unit) - norm + (column.kind == ColumnKind::kLabel ? delay : Real{0});
  }
  switch (column.kind) {
    case ColumnKind::kMeanToken:
      return norms.non_blank - norms.token -
             std::log(static_cast<Real>(Larger(rules.vocabulary.tokens - 1, 1)));
    case ColumnKind::kMaxToken:
      return Larger(norms.rest_max, norms.label_logit) - norms.token;
    case ColumnKind::kMaxOther:
      return norms.rest_max - norms.token;
    case ColumnKind::kSumOther:
      return norms.rest - norms.token;
    default:
      return static_cast<Real>(kLogZero);
  }
}

/// Fills the scores of every cell that reads a row.
template <class Real, class Logit, class Team = Alone>
TREADLE_HD void WriteScores(const Cells& cells, const RowRules& rules, const RowSite<Real>& site,
                            const RowNorms<Real>& norms, Real delay, const Logit& logit,
                            Team team = {}) {
  const Column* columns = site.columns + site.own.begin;
  for (int first = team.rank * cells.record_size; first < site.own.end - site.own.begin;
       first += team.size * cells.record_size) {
    for (int i = first; i < first + cells.slots; ++i) {
      site.records[i] = Masked(ScoreOf(columns[i], rules, norms, delay, logit));
    }
  }
}

/// All of the above, for the row of `cell`.
template <class Real, class Logit, class Team = Alone>
TREADLE_HD void ScoreRow(const Cells& cells, const RowRules& rules, Cell cell,
                         const RowSummary<Real>& summary, const Logit& logit, Team team = {}) {
  const auto site = RowSite<Real>::At(cells, rules, cell);
  const RowStatistics<Real> statistics{
      rules.needs_summary() ? summary.max + std::log(summary.sum) : Real{0}, summary.max,
      summary.argmax};
  statistics.Store(rules, site.records + cells.slots);
  WriteScores(cells, rules, site, statistics.Norms(rules, site, logit),
              DelayTerm<Real>(rules, cell.t, cells.utterances[cell.b].frames), logit, team);
}

}  // namespace treadle
