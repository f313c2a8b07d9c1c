#include "treadle/model/train.h"

#include <algorithm>
#include <deque>

#include "tools/common/command.h"
#include "tools/common/loss_flags.h"
#include "tools/common/progress.h"
#include "treadle/base/check.h"

namespace treadle::tools {
namespace {

TrainOptions ReadOptions(const Arguments& arguments) {
  TrainOptions options = {.loss = ReadLossOptions(arguments),
                          .tokenizer = arguments.Text("tokenizer", ""),
                          .overwrite = arguments.Has("overwrite"),
                          .resume = arguments.Has("resume")};
  const auto read = [&]<class T>(const Setting& setting, T& value) {
    if constexpr (std::is_integral_v<T>) {
      value = static_cast<T>(arguments.Integer(setting.name, value, static_cast<T>(setting.least),
                                               static_cast<T>(setting.most)));
    } else {
      value = arguments.Number(setting.name, value);
    }
  };
  ForEachNetworkSetting(options.network, read);
  ForEachTrainingSetting(options, read);
  read({"mels", 1, 256}, options.features.mels);
  options.cache_bytes = arguments.Integer("cache", options.cache_bytes >> 20) << 20;
  return options;
}

std::string Describe(const Validation& validation) {
  return fmt::format("validation loss {:.4f}, WER {:.2f}%", validation.loss,
                     100 * validation.word_error_rate);
}

// Tells stderr how the run goes.
class Reporter {
 public:
  explicit Reporter(int64_t steps) : steps_(steps) { progress_.emplace("Checking the audio"); }

  TrainObserver Observer(bool skip_bad_rows) {
    const BadRowHandler skip = [this](const ManifestRow& row, const std::string& problem) {
      Say(row.Blame(problem + "; it is left out"));
    };
    return {.on_bad_row = skip_bad_rows ? skip : nullptr,
            .on_no_path = [skip](auto& row) { skip(row, "its labels do not fit into its frames"); },
            .on_start = [this](const TrainStatus& status) { Start(status); },
            .on_step =
                [this](const TrainStatus& status) {
                  progress_->Relabel(fmt::format("Training (loss {:.3f})", status.loss));
                  progress_->Advance();
                },
            .on_checkpoint =
                [this](const TrainStatus& status) {
                  Say(fmt::format("step {}/{}: loss {:.4f}{}", status.step, steps_, status.loss,
                                  status.latest ? ", " + Describe(*status.latest) : ""));
                }};
  }

  void End(const TrainStatus& status) {
    if (status.step == first_) {
      Say(fmt::format("The run had already ended, at step {}", status.step));
    } else {
      Say(fmt::format("{} steps took {:.1f} s, {:.1f}% of it for audio and features",
                      status.step - first_, status.step_seconds,
                      100 * status.reading_seconds / status.step_seconds));
    }
    if (status.step < steps_) Say("It stopped early, because validation no longer improved");
    if (status.best) {
      Say(fmt::format("The model is that of step {}: {}", status.best->step,
                      Describe(*status.best)));
    }
  }

 private:
  void Start(const TrainStatus& status) {
    first_ = status.step;
    Say(fmt::format("{} a model of {} weights{}", first_ > 0 ? "Resuming" : "Training",
                    status.parameters, first_ > 0 ? fmt::format(" at step {}", first_) : ""));
    progress_.emplace("Training", steps_ - first_);
  }

  void Say(const std::string& line) {
    progress_->Clear();
    fmt::print(stderr, "{}\n", line);
  }

  int64_t steps_;
  int64_t first_ = 0;
  std::optional<Progress> progress_;
};

void RunTrain(const Arguments& arguments) {
  const TrainOptions options = ReadOptions(arguments);
  const std::string folder = arguments.Text("output");
  const std::vector<ManifestRow> training = ReadManifest(arguments.Text("manifest"));
  std::vector<ManifestRow> validation;
  if (arguments.Has("validation")) validation = ReadManifest(arguments.Text("validation"));
  if (validation.empty()) arguments.Forbid({"patience"}, "without --validation");
  const auto backend = OpenDevice(arguments);
  Reporter reporter(options.steps);
  reporter.End(Train(*backend, training, validation, folder, options,
                     reporter.Observer(arguments.Has("skip-bad-rows"))));
}

// Adds a flag for each setting that it is shown, with the default in its help.
auto FlagAdder(FlagGroup& group) {
  return [&group](const Setting& setting, auto value) {
    static std::deque<std::string> helps;  // Flags only view their text.
    helps.push_back(fmt::format("{} (default {})", setting.help, value));
    group.flags.push_back(
        {setting.name, std::is_integral_v<decltype(value)> ? "N" : "X", helps.back()});
  };
}

std::vector<FlagGroup> Flags() {
  const TrainOptions defaults;
  FlagGroup training = {"Training", {}};
  ForEachTrainingSetting(defaults, FlagAdder(training));
  FlagAdder(training)({.name = "cache", .help = "MiB of features to keep in memory"},
                      defaults.cache_bytes >> 20);
  FlagGroup network = {"Network", {}};
  FlagAdder(network)({.name = "mels", .help = "log-mel bands"}, defaults.features.mels);
  ForEachNetworkSetting(defaults.network, FlagAdder(network));
  FlagGroup loss = LossFlags();
  std::erase_if(loss.flags, [](const Flag& flag) {
    return flag.name == "blank" || flag.name == "log_probs" || flag.name == "zero_infinity";
  });
  return {{"Files",
           {{"manifest", "FILE", "JSON Lines, with audio_filepath and text or tokens"},
            {"output", "DIR", "the run's folder, which is also the model", 'o'},
            {"validation", "FILE", "a manifest to choose the best weights by, and to stop early"},
            {"tokenizer", "FILE", "a SentencePiece model, in place of characters"},
            {"skip-bad-rows", "", "name rows that cannot be used and go on without them"},
            {"resume", "", "go on with the folder's run though --steps or --patience differ"},
            {"overwrite", "", "replace the folder's run"}}},
          training,
          network,
          loss,
          DeviceFlags()};
}

const Registration kRegistration({
    .name = "train",
    .summary = "Train a small speech model with any topology",
    .usage = "--manifest FILE --output DIR [--steps N] [options]",
    .details = "DIR gets the model, the state of the run, and loss.svg. The same command goes on "
               "with a run that\nwas stopped. A folder that holds another run is refused.\nHere "
               "--skip-frame-penalty defaults to -1, and --skip-token-penalty to -5.",
    .example = "treadle train --manifest train.jsonl --validation valid.jsonl --output run\n"
               "treadle train --manifest train.jsonl --output tdt --topology tdt --durations "
               "0,1,2,3,4",
    .flags = Flags,
    .run = RunTrain,
});

}  // namespace
}  // namespace treadle::tools
