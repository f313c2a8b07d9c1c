// The predictor's states and outputs during a search. They stay on the device, so reading a label
// does not make the host wait.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "treadle/model/transducer.h"

namespace treadle {

/// The predictor after some labels. Its rows of Predictions last as long as a copy of it does.
struct Prediction {
  using Row = std::shared_ptr<const int>;

  /// If not 0, it sees only its last `memory` to 2 * `memory` labels: a second state starts afresh
  /// after each `memory` labels, and takes over after the next.
  int memory = 0;
  Row row{};  ///< Null before it has read Predictor::kStart.
  Row successor{};
  int labels = 0;
};

class Predictions {
 public:
  explicit Predictions(const nn::Transducer& network) : network_(network) {}

  struct Update {
    Prediction* prediction;
    int label;
  };
  /// Lets each prediction read one more label, all in one batch.
  void Advance(nn::Tape& tape, std::span<const Update> updates);

  /// Row `*prediction.row` is its input to the joint, until the next Advance().
  const nn::Variable& outputs() const { return outputs_; }

 private:
  void Read(nn::Tape& tape, std::span<Prediction::Row* const> rows, std::span<const int> labels);
  void MakeRoom(const nn::Tape& tape, int64_t count, int64_t width);

  const nn::Transducer& network_;
  Prediction::Row fresh_;
  Tensor states_;
  nn::Variable outputs_;
  std::vector<std::weak_ptr<int>> owners_;  // Of the rows that have been written.
};

}  // namespace treadle
