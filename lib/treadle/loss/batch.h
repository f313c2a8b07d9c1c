// What a loss is computed from. B utterances have up to T frames and U labels; a row has V outputs.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <variant>

#include "treadle/base/activation.h"
#include "treadle/base/tensor_view.h"
#include "treadle/schema/graph.h"

namespace treadle {

/// The model's output, in any floating-point dtype and with any strides.
struct Logits {
  /// [B, T, U + 1, V]; for a topology with one row per frame, [B, T, V] or [B, T, 1, V]. Or packed,
  /// [rows, V]: each utterance's own rows in that order, with no padding.
  TensorView values;
  /// `values` is [B, T, R, V] and holds only the band: row j of frame t is position `begin[t] + j`.
  bool banded = false;
  /// For packed rows, at least the longest T. If it is 0 the lengths are read, which waits for a
  /// GPU.
  int max_frames = 0;
};

/// "relu", "tanh" or "sigmoid". Throws OptionError.
TREADLE_API Activation ParseActivation(std::string_view name);

/// Logits that are never stored: weight * dropout(activation(encoder[t] + predictor[u])) + bias.
/// The tensors have any strides. The products are taken in the encoder's dtype.
struct Joint {
  TensorView encoder;    ///< [B, T, H]
  TensorView predictor;  ///< [B, U + 1, H]; [B, 1, H] for a topology with one row per frame.
  TensorView weight;     ///< [V, H]
  TensorView bias{};     ///< [V], optional.
  Activation activation = Activation::kRelu;
  double dropout = 0;
  /// With dropout: int64 [1], on the host or the device. Give backward the same value as forward.
  TensorView seed{};
};

/// Logits that are a plain sum, am[t] + lm[u], and are never formed: the simple loss, or with the
/// scales the smoothed one. It serves topologies whose steps read single tokens.
struct Additive {
  TensorView am;  ///< [B, T, V]
  TensorView lm;  ///< [B, U + 1, V]
  /// The shares of each score that come from lm alone, and from am with a unigram in place of lm.
  double lm_only_scale = 0;
  double am_only_scale = 0;
  /// Average the unigram over all of lm, padding included, as k2 does. By default each utterance
  /// has its own, so that its loss depends on nothing else.
  bool batch_unigram = false;
};

using Model = std::variant<Logits, Joint, Additive>;

/// V, the length of the model's rows.
TREADLE_API int64_t CountOutputs(const Model& model);

/// The positions that each frame keeps, [begin, end). Neither may fall from one frame to the next.
struct Band {
  TensorView begin{};  ///< [B, T]. Leave it out for the whole lattice.
  TensorView end{};    ///< [B, T], optional: by default begin + width.
  int width = 0;       ///< At least the widest frame. Banded logits give it by their shape.
};

/// The tensors are int32 or int64, with any strides, on the model's device or on the host.
struct Transcripts {
  TensorView targets;         ///< [B, U]. Anything may stand past an utterance's length.
  TensorView logit_lengths;   ///< [B]
  TensorView target_lengths;  ///< [B]
  Band band{};
  /// The caller's own schemas, B of each, in place of a topology. `targets` and `target_lengths`
  /// are then not needed. Without temporal schemas, the topology's is used.
  std::span<const Graph> unit_schemas{};
  std::span<const Graph> temporal_schemas{};
};

}  // namespace treadle
