// The settings of the network operations that a backend runs. nn/ops.h has the operations.
#pragma once

#include <cstdint>
#include <optional>

namespace treadle::nn {

enum class Nonlinearity : int32_t { kIdentity, kRelu, kSilu, kTanh, kSigmoid, kSquare };

/// scale * dropout(function(x)).
struct PointwiseOptions {
  Nonlinearity function = Nonlinearity::kIdentity;
  float scale = 1;
  double dropout = 0;  ///< In [0, 1). It acts only on a tape that trains.
};

/// How many keys a query sees on each side of its own. The default is the whole sequence.
struct Window {
  static constexpr int kUnbounded = 1 << 30;
  int left = kUnbounded;
  int right = kUnbounded;
  bool operator==(const Window&) const = default;
};

inline constexpr Window kCausal = {.right = 0};

struct AttentionOptions {
  int heads = 1;
  int key_width = 0;    ///< Of one head's queries and keys.
  int value_width = 0;  ///< Of one head's values.
  Window window{};
  std::optional<float> scale{};  ///< Multiplies the scores. The default is 1 / sqrt(key_width).
  /// On a GPU, use cuDNN's fused kernels where they apply. docs/nn.md says where that is.
  bool cudnn = false;
};

/// Rank() looks at the columns before `end`, less those from `gap_begin` to before `gap_end`.
struct RankOptions {
  int count = 1;
  int end = 0;
  int gap_begin = 0;
  int gap_end = 0;
};

}  // namespace treadle::nn
