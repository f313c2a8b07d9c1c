// Running a model over a manifest. Rows are read a few batches ahead and batched by length, so
// memory does not grow with the corpus. Results come in the manifest's order.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "treadle/model/review.h"
#include "treadle/model/search.h"

namespace treadle {

/// Hears of a row that cannot be used, and why.
using BadRowHandler = std::function<void(const ManifestRow&, const std::string& problem)>;

/// Calls the handler, or without one throws InvalidArgument.
void ReportBadRow(const BadRowHandler& handler, const ManifestRow& row, const std::string& problem);

struct CorpusOptions {
  /// The audio in one batch. The default is 120 on the CPU and 1200 on a GPU.
  std::optional<double> batch_seconds{};
  /// With it, the other rows go on. Without it, a bad row throws InvalidArgument.
  BadRowHandler on_bad_row{};
  std::function<void(int64_t rows)> on_progress{};  ///< That many more are done.
};

template <class Result>
using RowHandler = std::function<void(const ManifestRow&, const Result&)>;

/// SpeechModel::Text() spells a hypothesis.
TREADLE_API void TranscribeCorpus(const SpeechModel& model, std::span<const ManifestRow> rows,
                                  const SearchOptions& search, const CorpusOptions& options,
                                  const RowHandler<Hypothesis>& handle);

/// Each row's loss: +inf if it has no path.
TREADLE_API void ScoreCorpus(const SpeechModel& model, std::span<const ManifestRow> rows,
                             const CorpusOptions& options, const RowHandler<double>& handle);

/// A row with no path is a bad one, unless the model's loss has `zero_infinity`.
TREADLE_API void AlignCorpus(const SpeechModel& model, std::span<const ManifestRow> rows,
                             const CorpusOptions& options, const RowHandler<Alignment>& handle);

/// AlignCorpus(), with how well each transcript fits.
TREADLE_API void ReviewCorpus(const SpeechModel& model, std::span<const ManifestRow> rows,
                              const CorpusOptions& options, const RowHandler<Review>& handle);

/// The rows as one batch, for a Loss or DrawBatch(). A bad row throws InvalidArgument.
TREADLE_API nn::JointBatch PrepareBatch(const SpeechModel& model,
                                        std::span<const ManifestRow> rows);

/// For each of the encoder's layers, float32 [heads, queries, keys] on the host. The row may have
/// up to 2048 of the encoder's frames.
TREADLE_API std::vector<Tensor> AttentionWeights(const SpeechModel& model, const ManifestRow& row);

}  // namespace treadle
