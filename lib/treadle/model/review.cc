#include "treadle/model/review.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <unordered_map>

#include "treadle/base/text.h"
#include "treadle/io/segments.h"
#include "treadle/io/words.h"
#include "treadle/model/pieces.h"
#include "treadle/model/search_space.h"
#include "treadle/nn/ops.h"

namespace treadle {
namespace {

// Past either of these a lattice goes in pieces: its cells, and its joint's multiply-adds.
constexpr double kWholeCells = 0x1p22;
constexpr double kWholeWork = 0x1p42;
constexpr int kStretch = 512;       // Frames of a long utterance that are searched together.
constexpr int kRun = 5;             // Words in a row that must be heard as written, for an anchor.
constexpr double kSuspectCost = 5;  // About one chance in 150.
constexpr int kMaxRoom = 64;        // Words on each side of a long fault that are no anchors.
constexpr double kSameTime = 0.5;   // Seconds.

// A word or a run of words. One that is heard at another time than it is aligned at is another.
struct Key {
  uint64_t id = 0;
  double seconds = 0;

  bool operator==(const Key& other) const {
    return id == other.id && std::abs(seconds - other.seconds) <= kSameTime;
  }
};

using Keys = std::span<const Key>;
using Matches = std::vector<std::pair<int, int>>;

// For each n, the longest common subsequence's length for all of `a` and the first n of `b`.
template <class Iterator>
std::vector<int> CommonLengths(Iterator a, Iterator a_end, Iterator b, size_t size) {
  std::vector<int> lengths(size + 1);
  for (std::vector<int> next = lengths; a != a_end; ++a, lengths.swap(next)) {
    for (size_t n = 0; n < size; ++n) {
      next[n + 1] = std::max({next[n], lengths[n + 1], lengths[n] + (*a == b[n] ? 1 : 0)});
    }
  }
  return lengths;
}

// A longest common subsequence as pairs of indices, by Hirschberg's method, in linear memory.
void Match(Keys a, Keys b, std::pair<int, int> at, Matches& matches) {  // NOLINT(misc-no-recursion)
  for (; !a.empty() && !b.empty() && a[0] == b[0]; a = a.subspan(1), b = b.subspan(1)) {
    matches.emplace_back(at.first++, at.second++);
  }
  if (a.empty() || b.empty()) return;
  if (a.size() == 1) {
    const auto found = std::ranges::find(b, a[0]);
    if (found != b.end()) matches.emplace_back(at.first, at.second + (found - b.begin()));
    return;
  }
  const int half = static_cast<int>(a.size() / 2);
  const auto front = CommonLengths(a.begin(), a.begin() + half, b.begin(), b.size());
  const auto back = CommonLengths(a.rbegin(), a.rend() - half, b.rbegin(), b.size());
  int cut = 0;
  for (int n = 1; n <= std::ssize(b); ++n) {
    if (front[n] + back[b.size() - n] > front[cut] + back[b.size() - cut]) cut = n;
  }
  Match(a.first(half), b.first(cut), at, matches);
  Match(a.subspan(half), b.subspan(cut), {at.first + half, at.second + cut}, matches);
}

// Where one side has n words more than the other, the best path may stray about n words from what
// was heard. So the matches that near are dropped. `ends` has the sides' sizes.
Matches AwayFromFaults(const Matches& matches, std::pair<int, int> ends) {
  const int size = static_cast<int>(matches.size());
  std::vector<bool> dropped(size);
  for (int at = 0; at <= size; ++at) {
    const auto [i, j] = at > 0 ? matches[at - 1] : std::pair(0, 0);
    const auto [next_i, next_j] = at < size ? matches[at] : ends;
    const int room = std::min(std::abs(next_i - i - (next_j - j)), kMaxRoom);
    for (int m = at - 1; m >= 0 && i - matches[m].first < room; --m) dropped[m] = true;
    for (int m = at; m < size && matches[m].first - next_i < room; ++m) dropped[m] = true;
  }
  Matches kept;
  for (int at = 0; at < size; ++at) {
    if (!dropped[at]) kept.push_back(matches[at]);
  }
  return kept;
}

// Words as they are compared. One that is written "ill-disposed" comes twice.
struct Words {
  std::vector<Segment> segments;
  std::vector<Key> keys;

  int size() const { return static_cast<int>(keys.size()); }

  // A key for each run of words, so that common words do not match by chance.
  std::vector<Key> Runs() const {
    std::vector<Key> runs(std::max(0, size() + 1 - kRun));
    for (size_t first = 0; first < runs.size(); ++first) {
      for (int i = 0; i < kRun; ++i)
        runs[first].id = runs[first].id * 0x9E3779B97F4A7C15 + keys[first + i].id;
    }
    return runs;
  }

  Segment Joined(int first, int end) const {
    if (first == end) return {};
    Segment all = segments[first];
    for (int index = first + 1; index < end; ++index) {
      const Segment& word = segments[index];
      if (word.position != segments[index - 1].position) all.text += " " + word.text;
      all.frames = std::max(all.frames, word.frame + word.frames - all.frame);
    }
    return all;
  }
};

// A batch, with what the model hears in it.
class Reviewer {
 public:
  Reviewer(const SpeechModel& model, const Loss& loss, const nn::JointBatch& batch)
      : model_(model),
        loss_(loss),
        batch_(batch),
        segmenter_(model.tokenizer ? model.tokenizer->tokens() : TokenTable()),
        tape_(*model.parameters),
        space_(model, Stretches()) {
    if (!SuitsGreedySearch(space_)) return;
    std::vector<Hypothesis> hypotheses = GreedySearch(space_, IsLong(batch) ? 0 : INT_MAX);
    for (size_t index = 0; const auto& [utterance, first] : starts_) {
      const Hypothesis& hypothesis = hypotheses[index++];
      for (size_t u = 0; u < hypothesis.labels.size(); ++u) {
        heard_[utterance].arcs.push_back(
            Emission(hypothesis.labels[u], first + hypothesis.frames[u]));
      }
    }
  }

  static bool IsLong(const nn::JointBatch& batch) {
    const double cells = static_cast<double>(batch.encoder.value.shape[1]) *
                         static_cast<double>(batch.targets.shape[1] + 1);
    const double rows = batch.predictor.value.shape[1] > 1 ? cells : 0;
    return cells > kWholeCells ||
           rows * static_cast<double>(batch.weight.value.elements()) > kWholeWork;
  }

  std::vector<Alignment> Align() {
    if (!IsLong(batch_)) return loss_.Align(model_.backend(), batch_.joint(), batch_.transcripts());
    std::vector<Alignment> alignments(heard_.size());
    for (int b = 0; b < std::ssize(alignments); ++b) {
      alignments[b] = AlignInPieces(model_.backend(), loss_, batch_, b, Anchors(b));
    }
    return alignments;
  }

  Review Judge(int b, Alignment alignment) {
    Review review = {std::move(alignment)};
    if (!std::isfinite(review.alignment.cost)) return review;
    const Words written = WordsOf(review.alignment);
    const Words heard = WordsOf(heard_[b]);
    Matches matches;
    Match(written.keys, heard.keys, {}, matches);
    matches.emplace_back(written.size(), heard.size());
    for (int i = 0, j = 0; const auto& [end_i, end_j] : matches) {
      if (end_i > i || end_j > j) {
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
    const bool shared = end > 0 && words.segments[end - 1].position == after.position;
    return {reach(from), reach(after.position + (shared ? after.labels : 1))};
  }

  // The encoder's rows, with long utterances cut so that their stretches are searched side by side.
  nn::Sequences Stretches() {
    const auto lengths = ToVector<int>(model_.backend(), batch_.logit_lengths);
    heard_.resize(lengths.size());
    nn::Packing packing;
    for (int b = 0; b < std::ssize(lengths); ++b) {
      const int most = IsLong(batch_) ? kStretch : lengths[b];
      for (int first = 0; first < lengths[b]; first += most) {
        packing.Append(std::min(most, lengths[b] - first));
        starts_.emplace_back(b, first);
      }
    }
    return {lengths.size() == 1 ? batch_.encoder : Pack(tape_, batch_.encoder, lengths).rows,
            packing};
  }

  // Without a tokenizer each label is a word.
  Words WordsOf(const Alignment& path) {
    const Segments cut = segmenter_.Cut(path);
    Words words;
    for (const Segment& segment : model_.tokenizer ? cut.words : cut.tokens) {
      const std::string plain = WithoutCaseAndPunctuation(segment.text);
      for (const std::string_view part : Split(plain)) {
        words.segments.push_back(segment);
        words.keys.push_back({keys_.try_emplace(std::string(part), keys_.size()).first->second,
                              segment.frame * model_.frame_shift()});
      }
    }
    return words;
  }

  std::vector<Anchor> Anchors(int b) {
    Alignment transcript;
    const int32_t* labels = batch_.targets.Select(0, b).as<int32_t>();
    for (int u = 0; u < batch_.target_lengths.as<int32_t>()[b]; ++u) {
      transcript.arcs.push_back(Emission(labels[u], 0));
    }
    const Words written = WordsOf(transcript);
    const Words heard = WordsOf(heard_[b]);
    Matches matches;
    Match(written.Runs(), heard.Runs(), {}, matches);
    std::vector<Anchor> anchors;
    for (const auto& [i, j] :
         AwayFromFaults(matches, {written.size() - kRun, heard.size() - kRun})) {
      anchors.push_back(
          {heard.segments[j + kRun / 2].frame, written.segments[i + kRun / 2].position});
    }
    return anchors;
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
  Segmenter segmenter_;
  nn::Tape tape_;
  std::vector<std::pair<int, int>> starts_;  // Each stretch's utterance and first frame.
  std::vector<Alignment> heard_;
  std::unordered_map<std::string, uint64_t> keys_;
  SearchSpace space_;
};

}  // namespace

std::vector<Alignment> AlignBatch(const SpeechModel& model, const Loss& loss,
                                  const nn::JointBatch& batch) {
  if (Reviewer::IsLong(batch)) return Reviewer(model, loss, batch).Align();
  return loss.Align(model.backend(), batch.joint(), batch.transcripts());
}

std::vector<double> ScoreBatch(const SpeechModel& model, const Loss& loss,
                               const nn::JointBatch& batch) {
  Backend& backend = model.backend();
  if (!Reviewer::IsLong(batch)) {
    return ToVector<double>(backend,
                            loss.Evaluate(backend, batch.joint(), batch.transcripts()).losses);
  }
  std::vector<double> losses;
  for (const Alignment& alignment : AlignBatch(model, loss, batch))
    losses.push_back(alignment.loss);
  return losses;
}

std::vector<Review> ReviewBatch(const SpeechModel& model, const Loss& loss,
                                const nn::JointBatch& batch) {
  Reviewer reviewer(model, loss, batch);
  std::vector<Review> reviews;
  for (int b = 0; Alignment & alignment : reviewer.Align()) {
    reviews.push_back(reviewer.Judge(b++, std::move(alignment)));
  }
  return reviews;
}

}  // namespace treadle
