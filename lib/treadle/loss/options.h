// The options of a loss. Each has one name in C++, C, Python and on the command line.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/base/dtype.h"
#include "treadle/schema/topologies.h"

namespace treadle {

enum class Build { kGrid, kCompose };

/// docs/options.md describes each. An option that the topology does not use is an error.
struct LossOptions {
  std::optional<int> blank{};             ///< Required. A negative one counts from the last token.
  std::optional<std::string> topology{};  ///< A built-in's name. The default is "rnnt".
  std::optional<Topology> topology_template{};  ///< The caller's own, in place of a built-in.

  std::optional<double> eps_weight{};
  std::optional<LastBlankMode> last_blank_mode{};
  std::optional<double> skip_frame_penalty{};
  std::optional<double> skip_token_penalty{};
  std::optional<SkipTokenMode> skip_token_mode{};
  std::optional<std::vector<int>> big_blank_durations{};
  std::optional<std::vector<int>> durations{};
  std::optional<double> sigma{};

  double fastemit_lambda = 0;
  double delay_penalty = 0;
  double clamp = 0;  ///< Zero or less is off.
  bool hat = false;

  bool zero_infinity = false;
  bool double_scores = false;
  bool log_probs = false;
  Build build = Build::kGrid;
  bool connect = false;

  /// The share of an utterance's occupancy whose rows the gradient may skip. The default is 1e-6,
  /// 1e-4 for a half-precision joint, and 0 with double-precision scores.
  std::optional<double> skip_share{};
  /// Bytes of working memory. The default is 128 MiB on the CPU and 256 MiB on a GPU.
  std::optional<int64_t> scratch_budget{};
};

/// One option, for the interfaces that take options by name.
struct OptionInfo {
  std::string_view name;   ///< With underscores.
  std::string_view value;  ///< What a value looks like: "N", "grid|compose". Empty for a switch.
  std::string_view help;
  bool shapes_graph;  ///< Whether schemas and unweighted lattices depend on it.
};

TREADLE_API std::span<const OptionInfo> ListOptions();

/// Sets an option from text. `-` may stand for `_` in the name. Switches take "true", "false", "1"
/// or "0"; lists are comma-separated; "topology_template" takes a template's text. Throws
/// OptionError.
TREADLE_API void SetOption(LossOptions& options, std::string_view name, std::string_view value);

/// `options.skip_share`, or its default for logits or a joint of `dtype`.
TREADLE_API double SkipShare(const LossOptions& options, DType dtype, bool joint);

/// The topology that the options describe. Throws OptionError if one of them is of no use to it.
TREADLE_API Topology MakeTopology(const LossOptions& options);

}  // namespace treadle
