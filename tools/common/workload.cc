#include "tools/common/workload.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "treadle/api/open.h"
#include "treadle/base/reading.h"
#include "treadle/base/text.h"
#include "treadle/io/input_file.h"

namespace treadle::tools {
namespace {

using Random = std::mt19937_64;

constexpr int kCpuBatch = 4;
constexpr int kLargest = 1 << 20;

int Between(Random& random, int least, int most) {
  return least + static_cast<int>(random() % (most - least + 1));
}

// LibriSpeech at 25 frames a second with 500 word pieces: T by its quantiles, and U by its ratio.
Lengths DrawLibri(Random& random) {
  constexpr std::array kShares = {0, 100, 200, 300, 500, 900, 995, 1000};
  constexpr std::array kFrames = {31, 160, 256, 302, 343, 416, 440, 680};
  const auto above = std::upper_bound(kShares.begin(), kShares.end(), Between(random, 0, 999));
  const auto piece = above - kShares.begin();
  const int frames = Between(random, kFrames[piece - 1], kFrames[piece]);
  int ratio = 0;  // In thousandths: nearly normal, with mean 214 and deviation 39.
  for (int term = 0; term < 4; ++term) ratio += Between(random, 20, 87);
  return {frames, std::min(frames * ratio / 1000, 151)};
}

template <int kFewestFrames, int kMostFrames, int kFewestLabels, int kMostLabels>
Lengths DrawUniform(Random& random) {
  return {Between(random, kFewestFrames, kMostFrames), Between(random, kFewestLabels, kMostLabels)};
}

struct Workload {
  std::string_view name;
  int batch;
  int tokens;
  int hidden;
  Lengths (*draw)(Random&);
  double frame_scale = 1;
  double label_scale = 1;
};

constexpr std::array<Workload, 5> kWorkloads = {{
    {"libri", 30, 500, 512, DrawLibri},
    {"medium", 128, 1024, 640, DrawUniform<227, 244, 40, 96>},
    {"long", 128, 1024, 640, DrawUniform<851, 885, 325, 458>},
    {"big-vocab", 16, 8193, 640, DrawLibri, 1.0 / 2, 2.0 / 3},
    {"tiny", 8, 28, 256, DrawUniform<150, 150, 40, 40>},
}};

const Workload& FindWorkload(const Arguments& arguments) {
  const std::string name =
      arguments.Choice("workload", {"libri", "medium", "long", "big-vocab", "tiny"});
  return *std::find_if(kWorkloads.begin(), kWorkloads.end(),
                       [&](const Workload& workload) { return workload.name == name; });
}

std::vector<Lengths> ReadShapes(const std::string& path, int64_t skip, int64_t count) {
  const std::string text = ReadFile(path);
  std::vector<Lengths> shapes;
  RequireText(text, InputName(path));
  for (LineReader lines(text); const auto line = lines.NextFilled();) {
    const auto fields = Split(line->substr(0, line->find('#')), " \t,;");
    if (fields.empty()) continue;
    const int frames = ParseNumber<int>(fields.front()).value_or(0);
    const int labels = ParseNumber<int>(fields.back()).value_or(-1);
    if (fields.size() != 2 || frames < 1 || labels < 0 || std::max(frames, labels) > kLargest) {
      Fail("{}, line {}: expected an utterance's frames (1 to {}) and labels, such as `433 101`",
           InputName(path), lines.number(), kLargest);
    }
    shapes.push_back({frames, labels});
  }
  Require(std::ssize(shapes) >= skip + count, "{} has {} shapes, but --skip and --batch ask for {}",
          InputName(path), shapes.size(), skip + count);
  return {shapes.begin() + skip, shapes.begin() + skip + count};
}

std::vector<Lengths> ReadLengths(const Arguments& arguments, const Workload& workload,
                                 int64_t count, uint64_t seed) {
  std::vector<Lengths> all(count);
  if (arguments.Has("shapes")) {
    all = ReadShapes(arguments.Text("shapes"), arguments.Integer("skip", 0), count);
  } else {
    arguments.Forbid({"skip"}, "without --shapes");
    Random random(seed);
    for (Lengths& lengths : all) lengths = workload.draw(random);
  }
  for (auto& [frames, labels] : all) {
    frames = arguments.Integer("frames", std::lround(frames * workload.frame_scale), 1, kLargest);
    labels = arguments.Integer("labels", std::lround(labels * workload.label_scale), 0, kLargest);
  }
  return all;
}

DType ReadDType(const Arguments& arguments, DType fallback) {
  return arguments.Has("dtype") ? FindFloatType(arguments.Text("dtype")) : fallback;
}

}  // namespace

FlagGroup WorkloadFlags() {
  return {"Workload",
          {{"workload", "NAME", "libri (default), medium, long (a joint), big-vocab or tiny"},
           {"joint", "", "time the fused joint, not the loss from logits"},
           {"activation", "relu|tanh|sigmoid", "the joint's activation (default relu)"},
           {"dtype", "fp32|fp64|fp16|bf16", "default fp32, or bf16 for a joint on a GPU"},
           {"posteriors", "untrained|peaked", "noise (default), or one favoured alignment"},
           {"batch", "B", "utterances (default: the workload's on a GPU, 4 on the CPU)"},
           {"frames", "T", "give every utterance this many frames"},
           {"labels", "U", "give every utterance this many labels"},
           {"vocab-size", "V", "tokens, with the blank"},
           {"hidden-size", "H", "the joint's width"},
           {"shapes", "FILE", "real lengths in place of drawn ones: `T U` on each line"},
           {"skip", "N", "pass over the first N of those shapes"},
           {"seed", "N", "for the lengths and the data (default 0)"}}};
}

Recipe ReadWorkload(const Arguments& arguments, DeviceType device) {
  const Workload& workload = FindWorkload(arguments);
  const bool on_cpu = device == DeviceType::kCpu;
  const bool joint = arguments.Has("joint") || workload.name == "long";
  if (!joint) arguments.Forbid({"activation", "hidden-size"}, "without --joint");
  const int64_t size = arguments.Integer("batch", on_cpu ? kCpuBatch : workload.batch, 1, kLargest);
  const auto seed = static_cast<uint64_t>(arguments.Integer("seed", 0));
  const auto extent = [&](std::string_view name, int fallback) {
    return static_cast<int>(arguments.Integer(name, fallback, 2, kLargest));
  };
  return {.lengths = ReadLengths(arguments, workload, size, seed),
          .tokens = extent("vocab-size", workload.tokens),
          .hidden = joint ? extent("hidden-size", workload.hidden) : 0,
          .dtype = ReadDType(arguments, joint && !on_cpu ? DType::kBFloat16 : DType::kFloat32),
          .activation = ParseActivation(arguments.Text("activation", "relu")),
          .peaked = arguments.Choice("posteriors", {"untrained", "peaked"}) == "peaked",
          .seed = seed};
}

}  // namespace treadle::tools
