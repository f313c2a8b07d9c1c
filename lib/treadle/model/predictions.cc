#include "treadle/model/predictions.h"

#include <utility>

#include "treadle/nn/op_support.h"

namespace treadle {

void Predictions::Advance(nn::Tape& tape, std::span<const Update> updates) {
  if (updates.empty()) return;
  std::vector<Prediction::Row*> rows;
  std::vector<int> labels;
  for (const auto& [prediction, label] : updates) {
    rows.push_back(&prediction->row);
    if (prediction->memory > 0 && prediction->row) {
      if (prediction->labels++ % prediction->memory == 0) {
        if (prediction->successor) prediction->row = prediction->successor;
        prediction->successor = fresh_;
      }
      rows.push_back(&prediction->successor);
    }
    labels.resize(rows.size(), label);
  }
  Read(tape, rows, labels);
  if (!fresh_) fresh_ = *rows[0];  // The first label of all is kStart.
}

void Predictions::Read(nn::Tape& tape, std::span<Prediction::Row* const> rows,
                       std::span<const int> labels) {
  std::vector<int> before;
  for (const Prediction::Row* row : rows) before.push_back(*row ? **row : nn::kNoRow);
  const int64_t count = std::ssize(rows);
  const Tensor states = tape.Empty({count, network_.predictor().state_width()}, DType::kFloat32);
  nn::CopyRows(tape, states_, before, states);
  const nn::Variable outputs = network_.Predict(tape, labels, states);
  if (std::ssize(owners_) + count > outputs_.rows()) MakeRoom(tape, count, outputs.width());
  const int64_t first = std::ssize(owners_);
  tape.backend().Copy(states_.Slice(0, first, first + count), states);
  tape.backend().Copy(outputs_.value.Slice(0, first, first + count), outputs.value);
  for (Prediction::Row* row : rows) {
    auto written = std::make_shared<int>(owners_.size());
    owners_.emplace_back(written);
    *row = std::move(written);
  }
}

// Moves the rows that are still in use to the front of new tensors, with room for several times as
// many.
void Predictions::MakeRoom(const nn::Tape& tape, int64_t count, int64_t width) {
  std::erase_if(owners_, [](const std::weak_ptr<int>& owner) { return owner.expired(); });
  std::vector<int> rows;
  rows.reserve(owners_.size());
  for (const std::weak_ptr<int>& owner : owners_) {
    rows.push_back(std::exchange(*owner.lock(), static_cast<int>(rows.size())));
  }
  const auto moved = [&](const Tensor& from, int64_t columns, DType dtype) {
    Tensor to = tape.Empty({4 * (std::ssize(rows) + count) + 64, columns}, dtype);
    nn::CopyRows(tape, from, rows, to.Slice(0, 0, std::ssize(rows)));
    return to;
  };
  states_ = moved(states_, network_.predictor().state_width(), DType::kFloat32);
  outputs_ = {moved(outputs_.value, width, tape.dtype())};
}

}  // namespace treadle
