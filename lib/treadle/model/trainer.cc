#include "treadle/model/trainer.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "treadle/base/check.h"
#include "treadle/io/words.h"
#include "treadle/kernels/random.h"

namespace treadle {
namespace {

using Clock = std::chrono::steady_clock;

enum Purpose : uint64_t { kBatches, kMasks };

uint64_t SeedFor(int seed, Purpose purpose, uint64_t index) {
  return DeriveSeed(DeriveSeed(seed, purpose), index);
}

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// An empty transcript counts as one label, so that a mean always exists.
double Weight(const std::vector<int>& labels) {
  return static_cast<double>(std::max<size_t>(labels.size(), 1));
}

nn::AdamWOptions OptimizerOptions(const TrainOptions& options) {
  return {.learning_rate = options.learning_rate,
          .beta2 = 0.98,
          .weight_decay = options.weight_decay,
          .clip_norm = 1,
          .warmup_steps = std::llround(options.warmup * options.steps),
          .total_steps = options.steps};
}

}  // namespace

double Trainer::Totals::mean() const { return labels > 0 ? loss / labels : NAN; }

Trainer::Trainer(const SpeechModel& model, Dataset& training, Dataset& validation,
                 RunFolder& folder, const TrainOptions& options, const TrainObserver& observer)
    : model_(model),
      training_(training),
      validation_(validation),
      folder_(folder),
      options_(options),
      observer_(observer),
      loss_(model.loss),
      optimizer_(*model.parameters, OptimizerOptions(options)),
      history_(folder.Restore(*model.parameters, optimizer_)),
      status_{.step = history_.steps(),
              .parameters = model.parameters->elements(),
              .best = history_.Best()},
      saved_at_(history_.steps()) {}

TrainStatus Trainer::Run() {
  if (observer_.on_start) observer_.on_start(status_);
  std::optional<Examples> next;
  while (!Finished()) {
    const Clock::time_point start = Clock::now();
    const Examples batch = next ? std::move(*next) : Read(status_.step);
    const nn::Variable losses = Learn(batch);
    if (++status_.step < options_.steps) next = Read(status_.step);  // While a GPU works.
    Totals totals;
    Tally(training_, batch, losses, totals);
    history_.losses.push_back(totals.mean());
    status_.loss = history_.MeanLoss(saved_at_, status_.step);
    status_.step_seconds += SecondsSince(start);
    if (observer_.on_step) observer_.on_step(status_);
    if (status_.step % options_.save_every == 0 || status_.step == options_.steps) Checkpoint();
  }
  return status_;
}

bool Trainer::Finished() const {
  const bool stalled = status_.step == saved_at_ && history_.Stalled() >= options_.patience;
  return status_.step >= options_.steps || (options_.patience > 0 && stalled);
}

Examples Trainer::Read(int64_t step) {
  while (step >= epoch_start_ + std::ssize(epoch_)) {
    epoch_start_ += std::ssize(epoch_);
    epoch_ = training_.Epoch(options_.batch_seconds, SeedFor(options_.seed, kBatches, epochs_++));
  }
  const Clock::time_point start = Clock::now();
  Examples batch = training_.Load(epoch_[step - epoch_start_], observer_.on_bad_row);
  status_.reading_seconds += SecondsSince(start);
  return batch;
}

nn::Variable Trainer::Learn(const Examples& batch) {
  if (batch.rows.empty()) {  // The step still counts, so that the schedule keeps to the history.
    optimizer_.Step();
    return {};
  }
  const nn::Sequences features = PackFeatures(batch.features);
  MaskFeatures(features, options_.spec_augment, SeedFor(options_.seed, kMasks, status_.step));
  nn::Tape tape(*model_.parameters, {true, static_cast<uint64_t>(options_.seed), status_.step});
  nn::Variable losses = model_.network->Losses(tape, loss_, ToDevice(tape, features), batch.labels);
  double labels = 0;
  for (const std::vector<int>& transcript : batch.labels) labels += Weight(transcript);
  tape.Backward(losses, 1 / labels);
  optimizer_.Step();
  return losses;
}

void Trainer::Tally(const Dataset& data, const Examples& batch, const nn::Variable& losses,
                    Totals& totals) {
  if (batch.rows.empty()) return;
  for (size_t at = 0; const double loss : ToVector<double>(model_.backend(), losses.value)) {
    const ManifestRow& row = data.row(batch.rows[at]);
    Require<Error>(!std::isnan(loss), "the loss of {} is NaN at step {}; try a lower learning rate",
                   row.id, status_.step);
    if (std::isfinite(loss)) {
      totals.loss += loss;
      totals.labels += Weight(batch.labels[at]);
    } else if (pathless_.insert(&row).second && observer_.on_no_path) {
      observer_.on_no_path(row);
    }
    ++at;
  }
}

Validation Trainer::Validate() {
  constexpr double kLargerBatches = 4;  // Nothing is kept for a backward pass.
  Totals totals;
  WordErrors errors;
  bool any = false;
  for (const auto& rows : validation_.Epoch(kLargerBatches * options_.batch_seconds, 0)) {
    const Examples batch = validation_.Load(rows, observer_.on_bad_row);
    const auto& [usable, features, labels] = batch;
    if (usable.empty()) continue;
    any = true;
    nn::Tape tape(*model_.parameters);
    Tally(validation_, batch,
          model_.network->Losses(tape, loss_, ToDevice(tape, PackFeatures(features)), labels),
          totals);
    for (size_t at = 0; const Hypothesis& heard : Search(model_, features)) {
      errors += CountWordErrors(model_.Text(labels[at++]), model_.Text(heard.labels));
    }
  }
  Require(any, "none of the validation rows can be used");
  return {status_.step, totals.mean(), errors.rate()};
}

void Trainer::Checkpoint() {
  const bool learned = !std::isnan(history_.MeanLoss(0, status_.step));
  Require(learned || pathless_.empty(),
          "no row has had a path: the topology needs more frames for their labels. Try less "
          "subsampling, or longer tokens");
  Require(learned || status_.step < options_.steps, "none of the training rows can be used");
  if (validation_.size() > 0) {
    status_.latest = history_.validations.emplace_back(Validate());
    status_.best = history_.Best();
  }
  folder_.Save(*model_.parameters, optimizer_, history_);
  saved_at_ = status_.step;
  if (observer_.on_checkpoint) observer_.on_checkpoint(status_);
}

}  // namespace treadle
