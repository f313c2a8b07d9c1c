// A model that takes audio and text. Searching, and the calls in corpus.h, are written against it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "treadle/io/features.h"
#include "treadle/io/manifest.h"
#include "treadle/io/segments.h"
#include "treadle/io/tokenizer.h"
#include "treadle/model/transducer.h"

namespace treadle {

/// A kind of model differs from another only in what its loader puts here, such as an nn::Encoder
/// of its own. Copies share the weights. Use them from one thread at a time.
struct TREADLE_API SpeechModel {
  FrontEnd front_end{};
  std::shared_ptr<const Tokenizer> tokenizer{};  ///< Without one, rows must give `tokens`.
  LossOptions loss{};                            ///< The topology and the blank.
  int max_symbols = 10;                          ///< The most labels a search emits in one frame.
  std::shared_ptr<nn::Parameters> parameters{};
  std::shared_ptr<const nn::Transducer> network{};
  int context = 0;  ///< If the predictor sees only the last few labels, how many.
  /// Some predictors that are carried over minutes of speech fall silent for whole sentences. If
  /// this is set, in a search of over 2048 frames the predictor sees from so many of the last
  /// labels to twice that.
  int long_context = 0;

  Backend& backend() const { return parameters->backend(); }
  Vocabulary vocabulary() const;
  /// Seconds between the encoder's frames.
  double frame_shift() const;

  /// The row's features, on the host. Throws InvalidArgument if it is bad or has no frames.
  Tensor Features(const ManifestRow& row) const;
  /// The row's `tokens`, or else its tokenised text, less any punctuation that the model lacks.
  /// Throws InvalidArgument if it has neither, or if a token is not a label of `vocabulary`.
  std::vector<int> Labels(const ManifestRow& row, const Vocabulary& vocabulary) const;
  /// The row's text as it is written, from which a Segmenter makes words. Empty if its labels are
  /// not from its text.
  std::vector<Letter> Written(const ManifestRow& row) const;
  /// Without a tokenizer, the ids with spaces between them.
  std::string Text(std::span<const int> labels) const;

  /// Replaces `loss`, for example to align with a topology that may skip labels. Throws OptionError
  /// if the model's outputs would mean something else.
  void SetLoss(const LossOptions& options);
};

struct ModelOptions {
  std::optional<DType> dtype{};  ///< As in nn::ParameterOptions.
};

/// Opens a model's folder, whose config.json says what kind it is. The backend must outlive it.
TREADLE_API SpeechModel LoadModel(Backend& backend, const std::string& folder,
                                  const ModelOptions& options = {});

/// Host matrices of one width, end to end in a new one.
TREADLE_API nn::Sequences PackFeatures(std::span<const Tensor> features);

/// PackFeatures()'s result as the network takes it.
TREADLE_API nn::Sequences ToDevice(const nn::Tape& tape, const nn::Sequences& features);

}  // namespace treadle
