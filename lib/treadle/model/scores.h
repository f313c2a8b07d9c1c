// What a search reads of the joint's outputs. The device reduces each row to a few numbers, so what
// comes back to the host does not grow with the vocabulary.
#pragma once

#include <span>
#include <vector>

#include "treadle/model/speech_model.h"

namespace treadle {

/// The log-probabilities of one cell. It views its table.
class Scores {
 public:
  struct Label {
    int id;
    double score;
  };

  /// Of a blank, a duration, a unit that the topology names, or the row's own token.
  double operator[](int column) const;
  /// The `rank`th likeliest label, of equal ones the lowest first. Past the last, the id is -1.
  Label Likely(int rank) const;
  /// The index of the likeliest duration.
  int LikeliestDuration() const;

 private:
  friend class ScoreTable;

  const Vocabulary* vocabulary_ = nullptr;
  std::span<const int> columns_;  // The blanks, the durations, the units, then the own token.
  const float* values_ = nullptr;
  std::span<const float> ranked_;
  double blank_ = 0;
  double token_shift_ = 0;
  double duration_shift_ = 0;
};

class ScoreTable {
 public:
  /// `logits` is [N, V], and `tokens` has each row's own, or -1. It waits for the device.
  ScoreTable(nn::Tape& tape, const nn::Variable& logits, const LossOptions& loss,
             const Vocabulary& vocabulary, std::span<const int> units, std::span<const int> tokens,
             int ranked);

  Scores operator[](int64_t row) const;

 private:
  const LossOptions& loss_;
  const Vocabulary& vocabulary_;
  int64_t picked_;
  std::vector<int> columns_;
  Tensor rows_;  // As nn::Rank() gives them.
};

}  // namespace treadle
