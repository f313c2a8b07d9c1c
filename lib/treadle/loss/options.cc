#include "treadle/loss/options.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "treadle/base/check.h"
#include "treadle/base/text.h"
#include "treadle/loss/batch.h"
#include "treadle/schema/template_text.h"

namespace treadle {
namespace {

constexpr std::string_view kTopologies =
    "rnnt|modified|constrained|w|star|bypass|target-robust|multi-blank|tdt|ctc";

// The index of `text` among an option's "first|second|..." values.
int Choose(const OptionInfo& option, std::string_view text) {
  const auto choices = Split(option.value, "|");
  const auto found = std::find(choices.begin(), choices.end(), text);
  Require<OptionError>(found != choices.end(), "{} is '{}'; expected one of {}", option.name, text,
                       option.value);
  return static_cast<int>(found - choices.begin());
}

template <class T>
void Parse(const OptionInfo& option, std::string_view text, T& out) {
  if constexpr (std::is_enum_v<T>) {
    out = static_cast<T>(Choose(option, text));
  } else if constexpr (std::is_same_v<T, bool>) {
    out = Choose({option.name, "false|true|0|1"}, text) % 2 == 1;
  } else if constexpr (std::is_same_v<T, std::string>) {
    Choose(option, text);
    out = text;
  } else if constexpr (std::is_same_v<T, Topology>) {
    out = ParseTopology(text);
  } else if constexpr (std::is_same_v<T, std::vector<int>>) {
    for (const auto piece : Split(text, ", ")) Parse(option, piece, out.emplace_back());
  } else {
    const auto number = ParseNumber<T>(text);
    Require<OptionError>(number.has_value(), "{} has '{}'; expected {}", option.name, text,
                         std::is_integral_v<T> ? "a whole number" : "a number");
    out = *number;
  }
}

template <class T>
void Parse(const OptionInfo& option, std::string_view text, std::optional<T>& out) {
  T value{};
  Parse(option, text, value);
  out = std::move(value);
}

struct Option {
  OptionInfo info;
  void (*set)(const OptionInfo&, std::string_view, LossOptions&);
  bool (*given)(const LossOptions&);
  std::string_view users;  // The topologies that use it. Empty: all.
};

template <auto kMember>
constexpr Option Make(OptionInfo info, std::string_view users = {}) {
  return {info,
          [](const OptionInfo& option, std::string_view text, LossOptions& options) {
            Parse(option, text, options.*kMember);
          },
          [](const LossOptions& options) { return options.*kMember != LossOptions{}.*kMember; },
          users};
}

using O = LossOptions;
constexpr std::array kOptions = {
    Make<&O::blank>({"blank", "N",
                     "the blank's index (required); a negative one counts from the last token",
                     true}),
    Make<&O::topology>({"topology", kTopologies, "the lattice's shape (default rnnt)", true}),
    Make<&O::topology_template>(
        {"topology_template", "TEXT", "a topology of your own, as a template's text", true}),
    Make<&O::eps_weight>(
        {"eps_weight", "X", "w: the log-weight of skipping the start or the end (default 0)", true},
        "w"),
    Make<&O::last_blank_mode>({"last_blank_mode", "force_final|allow_ignore",
                               "w: whether the last blank is required (default force_final)", true},
                              "w"),
    Make<&O::skip_frame_penalty>(
        {"skip_frame_penalty", "X",
         "star, target-robust: the log-weight of skipping a frame (default 0)", true},
        "star|target-robust"),
    Make<&O::skip_token_penalty>(
        {"skip_token_penalty", "X",
         "bypass, target-robust: the log-weight of skipping a label (default 0)", true},
        "bypass|target-robust"),
    Make<&O::skip_token_mode>(
        {"skip_token_mode", "constant|mean|max|maxexcl|sumexcl",
         "bypass, target-robust: what a skipped label reads (default sumexcl)", true},
        "bypass|target-robust"),
    Make<&O::big_blank_durations>(
        {"big_blank_durations", "N,N,...",
         "multi-blank: the big blanks' frames, such as 2,4,8 (required)", true},
        "multi-blank"),
    Make<&O::durations>(
        {"durations", "N,N,...",
         "tdt: the frames of each duration output, such as 0,1,2,3,4 (required)", true},
        "tdt"),
    Make<&O::sigma>(
        {"sigma", "X", "multi-blank, tdt: a cost per arc, which favours long steps (default 0)",
         true},
        "multi-blank|tdt"),
    Make<&O::fastemit_lambda>(
        {"fastemit_lambda", "X", "scale the labels' share of the gradient by 1 + X", false}),
    Make<&O::delay_penalty>(
        {"delay_penalty", "X", "add X * ((T - 1) / 2 - t) to a label at frame t", false}),
    Make<&O::clamp>(
        {"clamp", "X", "if positive, clip each utterance's token gradient to [-X, X]", false}),
    Make<&O::hat>({"hat", "", "give the blank a sigmoid of its own (HAT)", false}),
    Make<&O::zero_infinity>(
        {"zero_infinity", "", "report 0 in place of inf when there is no path", false}),
    Make<&O::double_scores>(
        {"double_scores", "", "compute scores and occupancies in double precision", false}),
    Make<&O::log_probs>({"log_probs", "", "use the input as it is, with no softmax", false}),
    Make<&O::build>({"build", "grid|compose",
                     "build the lattice directly (default) or by OpenFst composition", true}),
    Make<&O::connect>(
        {"connect", "", "with build=compose: drop the states that lie on no path", true}),
    Make<&O::skip_share>({"skip_share", "X",
                          "the share of the occupancy that the gradient may skip (default 1e-6)",
                          false}),
    Make<&O::scratch_budget>({"scratch_budget", "BYTES",
                              "working memory (default 128 MiB on the CPU, 256 MiB on a GPU)",
                              false}),
};

void CheckUse(const LossOptions& options, std::string_view topology) {
  for (const Option& option : kOptions) {
    if (option.users.empty() || !option.given(options)) continue;
    const auto users = Split(option.users, "|");
    Require<OptionError>(std::find(users.begin(), users.end(), topology) != users.end(),
                         "topology {} does not use {}; it is an option of {}", topology,
                         option.info.name, option.users);
  }
}

void CheckValues(const LossOptions& options) {
  const auto check = [](std::string_view name, double value, double least, std::string_view range) {
    Require<OptionError>(value >= least && value < INFINITY, "{} is {}; expected {}", name, value,
                         range);
  };
  constexpr std::string_view kWeight = "a finite number or -inf";
  constexpr std::string_view kNotNegative = "a finite number, 0 or more";
  check("eps_weight", options.eps_weight.value_or(0), -INFINITY, kWeight);
  check("skip_frame_penalty", options.skip_frame_penalty.value_or(0), -INFINITY, kWeight);
  check("skip_token_penalty", options.skip_token_penalty.value_or(0), -INFINITY, kWeight);
  check("sigma", options.sigma.value_or(0), 0, kNotNegative);
  check("fastemit_lambda", options.fastemit_lambda, 0, kNotNegative);
  check("delay_penalty", options.delay_penalty, 0, kNotNegative);
  check("skip_share", options.skip_share.value_or(0), 0, kNotNegative);
  check("scratch_budget", static_cast<double>(options.scratch_budget.value_or(1)), 1,
        "1 byte or more");
  Require<OptionError>(options.skip_share.value_or(0) < 1, "skip_share is {}; expected less than 1",
                       options.skip_share.value_or(0));
  Require<OptionError>(!std::isnan(options.clamp), "clamp is nan; expected a number");
  Require<OptionError>(!options.hat || !options.log_probs,
                       "hat normalises the input, and log_probs says not to; give one of them");
  Require<OptionError>(!options.connect || options.build == Build::kCompose,
                       "connect applies only with build=compose");
  Require<OptionError>(!options.topology || !options.topology_template,
                       "give either topology or a template of your own, not both");
}

const std::vector<int>& Needed(const std::optional<std::vector<int>>& list,
                               std::string_view message) {
  if (!list) throw OptionError(std::string(message));
  return *list;
}

}  // namespace

std::span<const OptionInfo> ListOptions() {
  static constexpr auto kInfos = [] {
    std::array<OptionInfo, kOptions.size()> infos{};
    std::transform(kOptions.begin(), kOptions.end(), infos.begin(), std::mem_fn(&Option::info));
    return infos;
  }();
  return kInfos;
}

void SetOption(LossOptions& options, std::string_view name, std::string_view value) {
  std::string plain(name);
  std::replace(plain.begin(), plain.end(), '-', '_');
  for (const Option& option : kOptions) {
    if (option.info.name == plain) return option.set(option.info, value, options);
  }
  Fail<OptionError>("there is no option '{}'", name);
}

double SkipShare(const LossOptions& options, DType dtype, bool joint) {
  if (options.skip_share) return *options.skip_share;
  if (options.double_scores || dtype == DType::kFloat64) return 0;
  return joint && SizeOf(dtype) == 2 ? 1e-4 : 1e-6;
}

Topology MakeTopology(const LossOptions& options) {
  CheckValues(options);
  if (options.topology_template) {
    CheckUse(options, "from a template");
    return *options.topology_template;
  }
  const std::string name = options.topology.value_or("rnnt");
  Choose({"topology", kTopologies}, name);
  CheckUse(options, name);
  const double skip_frame = options.skip_frame_penalty.value_or(0);
  const double skip_token = options.skip_token_penalty.value_or(0);
  const SkipTokenMode mode = options.skip_token_mode.value_or(SkipTokenMode::kSumExcl);
  const double sigma = options.sigma.value_or(0);
  if (name == "modified") return Modified();
  if (name == "constrained") return Constrained();
  if (name == "star") return Star(skip_frame);
  if (name == "bypass") return Bypass(skip_token, mode);
  if (name == "target-robust") return TargetRobust(skip_frame, skip_token, mode);
  if (name == "ctc") return Ctc();
  if (name == "w") {
    return WTransducer(options.eps_weight.value_or(0),
                       options.last_blank_mode.value_or(LastBlankMode::kForceFinal));
  }
  if (name == "multi-blank") {
    return MultiBlank(Needed(options.big_blank_durations,
                             "topology multi-blank needs big_blank_durations, such as 2,4,8"),
                      sigma);
  }
  if (name == "tdt") {
    return Tdt(Needed(options.durations, "topology tdt needs durations, such as 0,1,2,3,4"), sigma);
  }
  return Rnnt();
}

Activation ParseActivation(std::string_view name) {
  return static_cast<Activation>(Choose({"activation", "relu|tanh|sigmoid"}, name));
}

}  // namespace treadle
