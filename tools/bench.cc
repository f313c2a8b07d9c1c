#include <algorithm>
#include <map>
#include <mutex>

#include "tools/common/command.h"
#include "tools/common/floor.h"
#include "tools/common/loss_flags.h"
#include "tools/common/progress.h"
#include "tools/common/workload.h"
#include "treadle/api/open.h"
#include "treadle/base/check.h"

namespace treadle::tools {
namespace {

// Takes memory from a backend's own allocator, and records the most that is held at once.
class CountingAllocator final : public Allocator {
 public:
  explicit CountingAllocator(Backend& source) : source_(source) {}

  void* Allocate(size_t bytes) override {
    const std::lock_guard lock(mutex_);
    const std::shared_ptr<void> block = source_.Allocate(bytes);
    blocks_[block.get()] = block;
    held_ += bytes;
    peak_ = std::max(peak_, held_);
    return block.get();
  }

  void Free(void* block, size_t bytes) noexcept override {
    const std::lock_guard lock(mutex_);
    blocks_.erase(block);
    held_ -= bytes;
  }

  size_t peak() const { return peak_; }

 private:
  Backend& source_;
  std::mutex mutex_;
  std::map<void*, std::shared_ptr<void>> blocks_;
  size_t held_ = 0;
  size_t peak_ = 0;
};

struct Figures {
  double seconds = 0;
  double floor = 0;
  size_t peak_bytes = 0;
  RowCounts rows;
};

double Median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

class Bench {
 public:
  explicit Bench(const Arguments& arguments)
      : backend_(OpenDevice(arguments)),
        recipe_(ReadWorkload(arguments, backend_->device().type)),
        pass_(arguments.Choice("pass", {"gradient", "forward", "align"})),
        repeats_(arguments.Integer("repeats", 7, 1)),
        dropout_(arguments.Number("dropout", 0)) {
    if (recipe_.hidden == 0) arguments.Forbid({"dropout"}, "without --joint");
  }

  int64_t repeats() const { return repeats_; }

  std::string Heading() const {
    Lengths longest;
    for (const auto [frames, labels] : recipe_.lengths) {
      longest = {std::max(longest.frames, frames), std::max(longest.labels, labels)};
    }
    return fmt::format(
        "device: {} ({})\nbatch: B={} T<={} U<={} V={}{}, {}, {}\npass: {}, median of {}\n",
        ToString(backend_->device()), backend_->Description(), recipe_.lengths.size(),
        longest.frames, longest.labels, recipe_.tokens,
        recipe_.hidden > 0 ? fmt::format(" H={}, joint", recipe_.hidden) : ", logits",
        NameOf(recipe_.dtype), recipe_.peaked ? "peaked" : "untrained", pass_, repeats_);
  }

  // Training has the transcripts on the device too.
  Batch Make(const Loss& loss) const {
    Batch batch = MakeBatch(*backend_, loss, recipe_);
    for (TensorView* view : {&batch.transcripts.targets, &batch.transcripts.logit_lengths,
                             &batch.transcripts.target_lengths}) {
      *view = batch.storage.emplace_back(CopyTo(*backend_, *view));
    }
    if (auto* joint = std::get_if<Joint>(&batch.model); joint != nullptr && dropout_ != 0) {
      joint->dropout = dropout_;
      joint->seed = batch.storage.emplace_back(Zeros(*backend_, {1}, DType::kInt64));
    }
    return batch;
  }

  void Save(const std::string& path, const Batch& batch) const {
    const TensorFormat format = TensorFormatOf(path);
    OutputFile file(path);
    SaveTensors(file, format, *backend_, NameInputs(batch));
  }

  Figures Measure(const Loss& loss, Progress& progress) const {
    const Batch batch = Make(loss);
    const bool gradient = pass_ == "gradient";
    Figures figures{.peak_bytes = PeakBytes(loss, batch),
                    .rows = CountRows(*backend_, loss, recipe_, batch)};
    // The loss and its floor take turns, so that they meet the same conditions.
    std::vector<double> times;
    std::vector<double> floors;
    Run(*backend_, loss, batch);
    for (int64_t repeat = 0; repeat < repeats_; ++repeat) {
      times.push_back(Seconds(*backend_, [&] { Run(*backend_, loss, batch); }));
      floors.push_back(MeasureFloor(*backend_, batch.model, figures.rows, gradient));
      progress.Advance();
    }
    figures.seconds = Median(times);
    figures.floor = Median(floors);
    return figures;
  }

 private:
  void Run(Backend& backend, const Loss& loss, const Batch& batch) const {
    if (pass_ == "align") {
      loss.Align(backend, batch.model, batch.transcripts);
    } else {
      loss.Evaluate(backend, batch.model, batch.transcripts, {.gradients = pass_ == "gradient"});
    }
  }

  size_t PeakBytes(const Loss& loss, const Batch& batch) const {
    const auto counter = std::make_shared<CountingAllocator>(*backend_);
    const auto counted = OpenBackend({.device = backend_->device(), .allocator = counter});
    Run(*counted, loss, batch);
    counted->Synchronize();
    return counter->peak();
  }

  std::unique_ptr<Backend> backend_;
  Recipe recipe_;
  std::string pass_;
  int64_t repeats_;
  double dropout_;
};

std::vector<Loss> ReadLosses(const Arguments& arguments) {
  LossOptions options = ReadLossOptions(arguments);
  options.blank = options.blank.value_or(-1);  // The one place where every topology allows it.
  std::vector<Loss> losses;
  if (arguments.Has("sweep")) {
    arguments.Forbid({"topology", "save"}, "with --sweep");
    for (const LossOptions& each : EveryTopology(options)) losses.emplace_back(each);
  }
  if (losses.empty() || options.topology_template) losses.emplace_back(options);
  return losses;
}

void RunBench(const Arguments& arguments) {
  const std::vector<Loss> losses = ReadLosses(arguments);
  if (arguments.Has("save")) RequireNoInput(arguments, "save");
  const Bench bench(arguments);
  if (arguments.Has("save")) return bench.Save(arguments.Text("save"), bench.Make(losses[0]));

  constexpr std::string_view kRow = "{:<14}{:>10}{:>10}{:>10}{:>10}{:>8}{}\n";
  const bool sweep = losses.size() > 1;
  Progress progress("Timing", std::ssize(losses) * bench.repeats());
  const auto fixed = [](double value, int digits) { return fmt::format("{:.{}f}", value, digits); };
  double first = 0;
  for (const Loss& loss : losses) {
    const auto [seconds, floor, peak_bytes, rows] = bench.Measure(loss, progress);
    progress.Clear();
    if (&loss == &losses.front()) {
      first = seconds;
      fmt::print("{}\n", bench.Heading());
      fmt::print(kRow, "topology", "ms", "floor_ms", "vs_floor", "peak_MiB", "kept_%",
                 sweep ? "   vs_rnnt" : "");
    }
    fmt::print(
        kRow,
        loss.options().topology_template ? "template" : loss.options().topology.value_or("rnnt"),
        fixed(1e3 * seconds, 3), fixed(1e3 * floor, 3), fixed(seconds / floor, 2),
        fixed(peak_bytes / 0x1p20, 1), fixed(100.0 * rows.kept / rows.valid, 1),
        sweep ? fmt::format("{:>10.2f}", seconds / first) : "");
  }
}

std::vector<FlagGroup> BenchFlags() {
  return {WorkloadFlags(),
          {"Timing",
           {{"sweep", "", "time every built-in topology, and --topology-file if it is given"},
            {"pass", "gradient|forward|align", "what to time (default: the loss and its gradient)"},
            {"dropout", "P", "in the joint (default 0)"},
            {"repeats", "N", "timed runs after the warm-up (default 7)"},
            {"save", "FILE", "write the batch to a .safetensors or .npz file, and time nothing"}}},
          LossFlags(),
          DeviceFlags()};
}

const Registration kRegistration({
    .name = "bench",
    .summary = "Time a loss on a made-up batch, beside the hardware's floor",
    .usage = "[--workload NAME] [--joint] [--sweep] [options]",
    .details = "Prints the median time, the floor (the time of the memory traffic or the matrix "
               "products alone),\nthe peak memory beyond the inputs, and the share of the rows "
               "that the gradient needs. Here\n--blank is optional, and defaults to -1.",
    .example = "treadle bench\n"
               "treadle bench --workload medium --joint --posteriors peaked\n"
               "treadle bench --sweep --topology-file mine.txt",
    .flags = BenchFlags,
    .run = RunBench,
});

}  // namespace
}  // namespace treadle::tools
