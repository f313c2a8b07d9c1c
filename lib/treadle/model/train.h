// Training a speech model from a manifest, with any topology.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "treadle/model/corpus.h"
#include "treadle/model/train_options.h"

namespace treadle {

struct Validation {
  int64_t step = 0;
  double loss = 0;  ///< Per label.
  double word_error_rate = 0;
};

/// Where a run stands.
struct TrainStatus {
  int64_t step = 0;
  int64_t parameters = 0;
  double loss = 0;                     ///< Per label, over the steps since the last checkpoint.
  std::optional<Validation> latest{};  ///< With validation rows.
  std::optional<Validation> best{};    ///< Of the weights that LoadModel() gives.
  double step_seconds = 0;             ///< Spent on steps by this call,
  double reading_seconds = 0;          ///< and of that, on reading audio and computing features.
};

/// All are optional.
struct TrainObserver {
  /// With it, bad rows are left out. Without it, they throw InvalidArgument: before the first
  /// step, unless the damage lies past a file's header.
  BadRowHandler on_bad_row{};
  /// Hears once of each row that teaches nothing, because the topology allows it no path.
  std::function<void(const ManifestRow&)> on_no_path{};
  std::function<void(const TrainStatus&)> on_start{};  ///< A resumed run starts past step 0.
  std::function<void(const TrainStatus&)> on_step{};
  std::function<void(const TrainStatus&)> on_checkpoint{};
};

/// Trains into `folder`, or goes on with the same run if the folder holds it. On the CPU, with as
/// many threads, that ends with the bits of a run that was never stopped. `validation` may be
/// empty.
TREADLE_API TrainStatus Train(Backend& backend, std::span<const ManifestRow> training,
                              std::span<const ManifestRow> validation, const std::string& folder,
                              const TrainOptions& options, const TrainObserver& observer = {});

}  // namespace treadle
