#include "treadle/model/review.h"

#include <algorithm>
#include <cmath>

#include "treadle/base/check.h"
#include "treadle/model/pieces.h"
#include "treadle/model/search_space.h"
#include "treadle/model/word_matches.h"
#include "treadle/nn/op_support.h"
#include "treadle/nn/ops.h"

namespace treadle {
namespace {

// Past either of these a lattice goes in pieces: its cells, and its joint's multiply-adds.
constexpr double kWholeCells = 0x1p22;
constexpr double kWholeWork = 0x1p42;
constexpr double kBandSeconds = 2;
constexpr double kSuspectCost = 5;  // About one chance in 150.

bool IsLong(const nn::JointBatch& batch) {
  const double cells = static_cast<double>(batch.encoder.value.shape[1]) *
                       static_cast<double>(batch.targets.shape[1] + 1);
  const double rows = batch.predictor.value.shape[1] > 1 ? cells : 0;
  return cells > kWholeCells ||
         rows * static_cast<double>(batch.weight.value.elements()) > kWholeWork;
}

// The CPU's activations are float32 in any model, and the joint multiplies in theirs.
nn::JointBatch InProductType(const SpeechModel& model, nn::JointBatch batch) {
  const nn::Tape tape(*model.parameters);
  for (nn::Variable* input : {&batch.encoder, &batch.predictor}) {
    input->value = nn::Convert(tape, input->value, model.parameters->dtype());
  }
  return batch;
}

std::vector<Alignment> AlignWhole(const SpeechModel& model, const Loss& loss,
                                  const nn::JointBatch& batch) {
  return loss.Align(model.backend(), InProductType(model, batch).joint(), batch.transcripts());
}

// A batch, with what the model hears in it.
class Reviewer {
 public:
  Reviewer(const SpeechModel& model, const Loss& loss, const nn::JointBatch& batch)
      : model_(model),
        loss_(loss),
        batch_(batch),
        reader_(model),
        tape_(*model.parameters),
        space_(model, Encoded()),
        heard_(space_.utterances()) {
    if (!SuitsGreedySearch(space_)) return;
    for (size_t b = 0; const Hypothesis& hypothesis : GreedySearch(space_)) {
      for (size_t u = 0; u < hypothesis.labels.size(); ++u) {
        heard_[b].arcs.push_back(Emission(hypothesis.labels[u], hypothesis.frames[u]));
      }
      ++b;
    }
  }

  std::vector<Alignment> Align() {
    if (!IsLong(batch_)) return AlignWhole(model_, loss_, batch_);
    const nn::JointBatch rounded = InProductType(model_, batch_);
    std::vector<Alignment> alignments(heard_.size());
    for (int b = 0; b < std::ssize(alignments); ++b) {
      alignments[b] = AlignInPieces(model_.backend(), loss_, rounded, b, Anchors(b));
    }
    return alignments;
  }

  Review Judge(int b, Alignment alignment, std::span<const Letter> letters) {
    Review review = {std::move(alignment)};
    if (!std::isfinite(review.alignment.cost)) return review;
    const Words written = reader_.Read(review.alignment, letters);
    const Words heard = reader_.Read(heard_[b]);
    Matches matches = MatchWords(written, heard);
    matches.emplace_back(written.size(), heard.size());
    for (int i = 0, j = 0; const auto& [end_i, end_j] : matches) {
      if (end_i > i || end_j > j) {
        if (written.Continues(end_i)) continue;  // A written word is one suspect at most.
        const Segment text = written.Joined(i, end_i);
        const Segment sound = heard.Joined(j, end_j);
        const Segment& place = end_i > i ? text : sound;
        const double cost = Cost(b, ArcsAround(review.alignment, written, i, end_i));
        if (cost >= kSuspectCost) {
          review.suspects.push_back({text.text, sound.text, place.frame, place.frames, cost});
          review.misfit += cost / std::max(1, written.size());
        }
      }
      i = end_i + 1;
      j = end_j + 1;
    }
    review.words = written.size();
    return review;
  }

 private:
  static AlignedArc Emission(int label, int frame) {
    return {.frame = frame, .unit = label, .advances = true, .emits = true};
  }

  // From the end of the word before `first` to the first label of the word `end`.
  static std::span<const AlignedArc> ArcsAround(const Alignment& path, const Words& words,
                                                int first, int end) {
    const auto reach = [&](int position) {
      return std::ranges::lower_bound(path.arcs, position, {}, &AlignedArc::position);
    };
    const Segment before = first > 0 ? words.segments[first - 1] : Segment{};
    const bool same_word =
        first < words.size() && words.segments[first].position < before.position + before.labels;
    const int from = before.position + (same_word ? 0 : before.labels);
    if (end == words.size()) return {reach(from), path.arcs.end()};
    const Segment& after = words.segments[end];
    return {reach(from), reach(after.position + 1)};
  }

  nn::Sequences Encoded() {
    const auto lengths = ToVector<int>(model_.backend(), batch_.logit_lengths);
    if (lengths.size() == 1) return {batch_.encoder, nn::Packing(lengths)};  // It has no padding.
    return Pack(tape_, batch_.encoder, lengths);
  }

  std::vector<Anchor> Anchors(int b) {
    Alignment transcript;
    const int32_t* labels = batch_.targets.Select(0, b).as<int32_t>();
    for (int u = 0; u < batch_.target_lengths.as<int32_t>()[b]; ++u) {
      transcript.arcs.push_back(Emission(labels[u], 0));
    }
    return FindAnchors(reader_.Read(transcript), reader_.Read(heard_[b]));
  }

  // An arc that skips a label or a frame is suspect whatever its penalty.
  double Cost(int b, std::span<const AlignedArc> arcs) {
    constexpr size_t kRows = 256;
    double cost = 0;
    for (size_t first = 0; first < arcs.size(); first += kRows) {
      const auto some = arcs.subspan(first, std::min(kRows, arcs.size() - first));
      const ScoreTable table = Score(b, some);
      for (int64_t index = 0; const AlignedArc& arc : some) {
        const Scores row = table[index++];
        const bool skips = arc.advances ? !arc.emits : arc.unit < 0 && arc.frames > 0;
        cost += skips ? kSuspectCost : arc.unit >= 0 ? -row[arc.unit] : 0;
        for (const Output& read : loss_.topology().steps[arc.step].reads) {
          if (read.kind == OutputKind::kDuration) cost -= row[space_.Column(read, 0)];
        }
      }
    }
    return cost;
  }

  ScoreTable Score(int b, std::span<const AlignedArc> arcs) {
    const auto gather = [&](const nn::Variable& padded, int AlignedArc::*index) {
      const auto length = static_cast<int>(padded.value.shape[1]);
      std::vector<int> rows;
      for (const AlignedArc& arc : arcs)
        rows.push_back(b * length + std::min(arc.*index, length - 1));
      return nn::Gather(tape_, padded, rows, {std::ssize(rows), padded.width()});
    };
    const nn::Variable logits =
        model_.network->Join(tape_, gather(batch_.encoder, &AlignedArc::frame),
                             gather(batch_.predictor, &AlignedArc::position));
    std::vector<int> tokens;
    for (const AlignedArc& arc : arcs) tokens.push_back(arc.unit);
    return {tape_, logits, model_.loss, space_.vocabulary(), {}, tokens, /*ranked=*/1};
  }

  const SpeechModel& model_;
  const Loss& loss_;
  const nn::JointBatch& batch_;
  WordReader reader_;
  nn::Tape tape_;
  SearchSpace space_;
  std::vector<Alignment> heard_;
};

}  // namespace

std::vector<Alignment> AlignBatch(const SpeechModel& model, const Loss& loss,
                                  const nn::JointBatch& batch) {
  return IsLong(batch) ? Reviewer(model, loss, batch).Align() : AlignWhole(model, loss, batch);
}

std::vector<double> ScoreBatch(const SpeechModel& model, const Loss& loss,
                               const nn::JointBatch& batch) {
  Backend& backend = model.backend();
  if (!IsLong(batch)) {
    return ToVector<double>(
        backend,
        loss.Evaluate(backend, InProductType(model, batch).joint(), batch.transcripts()).losses);
  }
  std::vector<double> losses;
  for (const Alignment& alignment : AlignBatch(model, loss, batch))
    losses.push_back(alignment.loss);
  return losses;
}

std::optional<OwnedBand> BandIfLong(const SpeechModel& model, const Loss& loss,
                                    const nn::JointBatch& batch) {
  if (!IsLong(batch)) return std::nullopt;
  const Shape& shape = batch.targets.shape;
  std::vector<int32_t> frames(shape.elements());
  for (int64_t b = 0; const Alignment& path : AlignBatch(model, loss, batch)) {
    Require(std::isfinite(path.cost), "utterance {} has no path to draw its long lattice around",
            b);
    for (const AlignedArc& arc : path.arcs) {
      if (arc.advances) frames[b * shape[1] + arc.position] = arc.frame;
    }
    ++b;
  }
  const auto reach = static_cast<int>(std::ceil(kBandSeconds / model.frame_shift()));
  return AlignmentBand(model.backend(), ViewOf(frames.data(), shape), batch.transcripts(),
                       batch.encoder.value.shape[1], reach, reach);
}

std::vector<Review> ReviewBatch(const SpeechModel& model, const Loss& loss,
                                const nn::JointBatch& batch,
                                std::span<const ManifestRow* const> rows) {
  Reviewer reviewer(model, loss, batch);
  std::vector<Review> reviews;
  for (int b = 0; Alignment & alignment : reviewer.Align()) {
    const auto letters = b < std::ssize(rows) ? model.Written(*rows[b]) : std::vector<Letter>();
    reviews.push_back(reviewer.Judge(b++, std::move(alignment), letters));
  }
  return reviews;
}

}  // namespace treadle
