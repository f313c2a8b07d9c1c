// The predictor's states and outputs during a search. They stay on the device, so reading a label
// does not make the host wait.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "treadle/model/transducer.h"

namespace treadle {

/// The predictor after some labels: a row of Predictions, which lasts as long as a copy of this
/// does. Null before it has begun.
using Prediction = std::shared_ptr<const int>;

class Predictions {
 public:
  explicit Predictions(const nn::Transducer& network) : network_(network) {}

  struct Update {
    Prediction* prediction;
    int label;
  };
  /// Lets each prediction read one more label, all in one batch.
  void Advance(nn::Tape& tape, std::span<const Update> updates);

  /// Row `*prediction` is its input to the joint, until the next Advance().
  const nn::Variable& outputs() const { return outputs_; }

 private:
  void MakeRoom(const nn::Tape& tape, int64_t count, int64_t width);

  const nn::Transducer& network_;
  Tensor states_;
  nn::Variable outputs_;
  std::vector<std::weak_ptr<int>> owners_;  // Of the rows that have been written.
};

}  // namespace treadle
