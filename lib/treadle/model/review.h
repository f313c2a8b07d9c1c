// Holding transcripts against what a model hears: how well they fit, and where they do not.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "treadle/loss/bands.h"
#include "treadle/model/speech_model.h"

namespace treadle {

/// A place where the model hears other words, and finds the transcript's unlikely.
struct Suspect {
  std::string written;  ///< Empty if the transcript lacks something.
  std::string heard;    ///< Empty if the model hears nothing in their place.
  int frame = 0;
  int frames = 0;
  double cost = 0;  ///< Minus the log-probability of the best path's arcs there.
};

struct Review {
  Alignment alignment;
  int words = 0;      ///< In the transcript.
  double misfit = 0;  ///< The suspects' cost for each word, or for 1 if there are none.
  std::vector<Suspect> suspects{};
};

/// Loss::Align() for a batch of Transducer::Prepare(), at any length. A lattice that is too large
/// is swept a piece at a time, in a band around the words that the model hears. Its loss is then an
/// estimate. Where long stretches have none of those words, times are a guess, with confidence 0.
TREADLE_API std::vector<Alignment> AlignBatch(const SpeechModel& model, const Loss& loss,
                                              const nn::JointBatch& batch);

/// Each utterance's loss, at any length.
TREADLE_API std::vector<double> ScoreBatch(const SpeechModel& model, const Loss& loss,
                                           const nn::JointBatch& batch);

/// If AlignBatch() would go in pieces, a band that reaches 2 s to either side of the paths that it
/// finds. Within it, DrawBatch() takes time and memory linear in the length.
TREADLE_API std::optional<OwnedBand> BandIfLong(const SpeechModel& model, const Loss& loss,
                                                const nn::JointBatch& batch);

/// AlignBatch(), and the suspects. Case and punctuation make no word a suspect. `rows` are
/// the batch's, if given; suspects then have their text as it is written.
TREADLE_API std::vector<Review> ReviewBatch(const SpeechModel& model, const Loss& loss,
                                            const nn::JointBatch& batch,
                                            std::span<const ManifestRow* const> rows = {});

}  // namespace treadle
