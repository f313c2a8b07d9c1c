#include "treadle/model/corpus.h"

#include <algorithm>
#include <cmath>

#include "treadle/base/check.h"
#include "treadle/base/parallel.h"
#include "treadle/model/batching.h"

namespace treadle {
namespace {

constexpr int kMaxPoolBatches = 8;
constexpr int kMaxPoolRows = 1 << 14;
constexpr int kMaxAttentionFrames = 2048;

using RowBatch = std::span<const ManifestRow* const>;

// Rows that have been read, side by side. A bad one has a problem and no features.
struct Pool {
  std::vector<Tensor> features;
  std::vector<std::vector<int>> labels;
  std::vector<std::string> problems;
  std::vector<double> seconds;

  int64_t size() const { return std::ssize(features); }
};

// Reads rows from the front of `rows` until they last `seconds`.
Pool Read(const SpeechModel& model, std::span<const ManifestRow> rows, bool with_labels,
          double seconds) {
  const Vocabulary vocabulary = model.vocabulary();
  Pool pool;
  while (pool.size() < std::min<int64_t>(std::ssize(rows), kMaxPoolRows) && seconds > 0) {
    const int64_t first = pool.size();
    const int64_t end = std::min(first + int64_t{4} * HostThreads(), std::ssize(rows));
    pool.features.resize(end);
    pool.labels.resize(end);
    pool.problems.resize(end);
    pool.seconds.resize(end);
    ParallelFor(end - first, [&](int64_t offset, int) {
      const int64_t index = first + offset;
      try {
        if (with_labels) pool.labels[index] = model.Labels(rows[index], vocabulary);
        pool.features[index] = model.Features(rows[index]);
        pool.seconds[index] =
            static_cast<double>(pool.features[index].shape[0]) * model.front_end.frame_shift();
      } catch (const InvalidArgument& error) {
        pool.problems[index] = error.what();
      }
    });
    for (int64_t index = first; index < end; ++index) seconds -= pool.seconds[index];
  }
  return pool;
}

// `compute` takes a batch's features, labels and rows, and returns a vector of results.
template <class Result, class Compute>
std::vector<Result> RunPool(Pool& pool, std::span<const ManifestRow> all, double batch_seconds,
                            const CorpusOptions& options, const Compute& compute) {
  std::vector<Result> results(pool.size());
  for (std::vector<int>& batch : CutIntoBatches(pool.seconds, pool.seconds, batch_seconds)) {
    const int64_t rows = std::ssize(batch);
    std::erase_if(batch, [&](int index) { return !pool.problems[index].empty(); });
    std::vector<Tensor> features;
    std::vector<std::vector<int>> labels;
    std::vector<const ManifestRow*> own;
    for (const int index : batch) {
      own.push_back(&all[index]);
      features.push_back(std::move(pool.features[index]));
      labels.push_back(std::move(pool.labels[index]));
    }
    if (!batch.empty()) {
      for (size_t at = 0; Result & result : compute(features, labels, own)) {
        results[batch[at++]] = std::move(result);
      }
    }
    if (options.on_progress) options.on_progress(rows);
  }
  return results;
}

template <class Result, class Compute>
void Run(const SpeechModel& model, std::span<const ManifestRow> rows, bool with_labels,
         const CorpusOptions& options, const RowHandler<Result>& handle, const Compute& compute) {
  const double batch_seconds =
      options.batch_seconds.value_or(model.backend().device() == Device{} ? 120 : 1200);
  Require<OptionError>(batch_seconds > 0, "batch_seconds is {}; expected more than 0",
                       batch_seconds);
  // The first pools are small, so that the first results come soon.
  for (int batches = 1; !rows.empty(); batches = std::min(2 * batches, kMaxPoolBatches)) {
    Pool pool = Read(model, rows, with_labels, batches * batch_seconds);
    const std::vector<Result> results =
        RunPool<Result>(pool, rows, batch_seconds, options, compute);
    for (int64_t index = 0; index < pool.size(); ++index) {
      if (pool.problems[index].empty()) {
        handle(rows[index], results[index]);
      } else {
        ReportBadRow(options.on_bad_row, rows[index], pool.problems[index]);
      }
    }
    rows = rows.subspan(pool.size());
  }
}

nn::JointBatch Prepare(const SpeechModel& model, std::span<const Tensor> features,
                       nn::LabelBatch labels) {
  nn::Tape tape(*model.parameters);
  return model.network->Prepare(tape, ToDevice(tape, PackFeatures(features)), labels);
}

const Alignment& PathOf(const Alignment& alignment) { return alignment; }
const Alignment& PathOf(const Review& review) { return review.alignment; }

template <class Result, class Align>
void RunAligning(const SpeechModel& model, std::span<const ManifestRow> rows,
                 const CorpusOptions& options, const RowHandler<Result>& handle,
                 const Align& align) {
  const Loss loss(model.loss);
  const RowHandler<Result> checked = [&](const ManifestRow& row, const Result& result) {
    const Alignment& path = PathOf(result);
    if (std::isfinite(path.cost) || model.loss.zero_infinity) return handle(row, result);
    ReportBadRow(options.on_bad_row, row,
                 std::isnan(path.cost) || std::isnan(path.loss)
                     ? "the model's scores are NaN"
                     : "it has no path: the topology cannot fit its labels into its frames");
  };
  Run(model, rows, /*with_labels=*/true, options, checked,
      [&](std::span<const Tensor> features, nn::LabelBatch labels, RowBatch own) {
        return align(loss, Prepare(model, features, labels), own);
      });
}

Pool ReadAll(const SpeechModel& model, std::span<const ManifestRow> rows, bool with_labels) {
  Require(rows.size() <= kMaxPoolRows, "the batch has {} rows; the limit is {}", rows.size(),
          kMaxPoolRows);
  Pool pool = Read(model, rows, with_labels, HUGE_VAL);
  for (int64_t index = 0; index < pool.size(); ++index) {
    if (!pool.problems[index].empty()) ReportBadRow({}, rows[index], pool.problems[index]);
  }
  return pool;
}

}  // namespace

void ReportBadRow(const BadRowHandler& handler, const ManifestRow& row,
                  const std::string& problem) {
  if (!handler) throw InvalidArgument(row.Blame(problem));
  handler(row, problem);
}

void TranscribeCorpus(const SpeechModel& model, std::span<const ManifestRow> rows,
                      const SearchOptions& search, const CorpusOptions& options,
                      const RowHandler<Hypothesis>& handle) {
  Run(model, rows, /*with_labels=*/false, options, handle,
      [&](std::span<const Tensor> features, nn::LabelBatch /*labels*/, RowBatch /*own*/) {
        return Search(model, features, search);
      });
}

void ScoreCorpus(const SpeechModel& model, std::span<const ManifestRow> rows,
                 const CorpusOptions& options, const RowHandler<double>& handle) {
  const Loss loss(model.loss);
  Run(model, rows, /*with_labels=*/true, options, handle,
      [&](std::span<const Tensor> features, nn::LabelBatch labels, RowBatch /*own*/) {
        return ScoreBatch(model, loss, Prepare(model, features, labels));
      });
}

void AlignCorpus(const SpeechModel& model, std::span<const ManifestRow> rows,
                 const CorpusOptions& options, const RowHandler<Alignment>& handle) {
  RunAligning(model, rows, options, handle,
              [&](const Loss& loss, const nn::JointBatch& batch, RowBatch /*own*/) {
                return AlignBatch(model, loss, batch);
              });
}

void ReviewCorpus(const SpeechModel& model, std::span<const ManifestRow> rows,
                  const CorpusOptions& options, const RowHandler<Review>& handle) {
  RunAligning(model, rows, options, handle,
              [&](const Loss& loss, const nn::JointBatch& batch, RowBatch own) {
                return ReviewBatch(model, loss, batch, own);
              });
}

nn::JointBatch PrepareBatch(const SpeechModel& model, std::span<const ManifestRow> rows) {
  const Pool pool = ReadAll(model, rows, /*with_labels=*/true);
  return Prepare(model, pool.features, pool.labels);
}

std::vector<Tensor> AttentionWeights(const SpeechModel& model, const ManifestRow& row) {
  const Pool pool = ReadAll(model, {&row, 1}, /*with_labels=*/false);
  const double most = kMaxAttentionFrames * model.frame_shift();
  Require(pool.seconds[0] <= most,
          "{} lasts {:.0f} s, but attention is shown for up to {:.0f} s; give it a duration",
          row.id, pool.seconds[0], most);
  nn::Tape tape(*model.parameters);
  std::vector<Tensor> layers;
  model.network->Encode(tape, ToDevice(tape, PackFeatures(pool.features)), &layers);
  for (Tensor& layer : layers) {
    layer =
        ToHost(model.backend(), layer.Reshaped({layer.shape[1], layer.shape[2], layer.shape[3]}));
  }
  return layers;
}

}  // namespace treadle
