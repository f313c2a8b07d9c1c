// The loop of a training run.
#pragma once

#include <set>

#include "treadle/model/checkpoint.h"
#include "treadle/model/dataset.h"

namespace treadle {

/// Batches, masks and dropout depend only on the seed and the step, so the folder's state is all
/// that a resumed run needs.
class Trainer {
 public:
  Trainer(const SpeechModel& model, Dataset& training, Dataset& validation, RunFolder& folder,
          const TrainOptions& options, const TrainObserver& observer);

  TrainStatus Run();

 private:
  /// Sums losses and labels over the rows that have a path.
  struct Totals {
    double loss = 0;
    double labels = 0;
    double mean() const;
  };

  Examples Read(int64_t step);
  nn::Variable Learn(const Examples& batch);
  void Tally(const Dataset& data, const Examples& batch, const nn::Variable& losses,
             Totals& totals);
  Validation Validate();
  void Checkpoint();
  bool Finished() const;

  const SpeechModel& model_;
  Dataset& training_;
  Dataset& validation_;
  RunFolder& folder_;
  const TrainOptions& options_;
  const TrainObserver& observer_;
  Loss loss_;
  nn::AdamW optimizer_;
  History history_;
  TrainStatus status_;
  int64_t saved_at_ = 0;
  uint64_t epochs_ = 0;
  int64_t epoch_start_ = 0;  ///< The step that takes the first of `epoch_`.
  std::vector<std::vector<int>> epoch_;
  std::set<const ManifestRow*> pathless_;
};

}  // namespace treadle
