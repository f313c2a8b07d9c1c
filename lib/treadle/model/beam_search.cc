// Hypotheses wait at the frame that they have reached. Each round extends those of every
// utterance's earliest frame, in one batch. Paths that meet with the same labels add up.
#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "treadle/base/parallel.h"
#include "treadle/kernels/math.h"
#include "treadle/model/search_space.h"

namespace treadle {
namespace {

// The conditions of a step that speak of labels to come. A path keeps them until its next label.
constexpr uint32_t kPromises = kLastPosition | kNotLastPosition | kNewLabel;

struct Path {
  int prefix = 0;  // Its labels, as a node of Beam's tree.
  int state = 0;
  uint32_t promises = 0;
  double score = 0;
  Prediction prediction{};
  bool stale = true;  // The prediction has yet to read the last label.
};

class Bucket {
 public:
  void Add(Path path) {
    const uint64_t key = uint64_t{1} * path.prefix << 32 | path.state << 16 | path.promises;
    const auto [place, fresh] = places_.try_emplace(key, paths_.size());
    if (fresh) {
      paths_.push_back(std::move(path));
    } else if (Path& known = paths_[place->second]; known.stale && !path.stale) {
      path.score = LogAdd(known.score, path.score);
      known = std::move(path);
    } else {
      known.score = LogAdd(known.score, path.score);
    }
    best_ = std::max(best_, paths_[place->second].score);
  }

  double best() const { return best_; }
  std::vector<Path>& paths() { return paths_; }

 private:
  std::vector<Path> paths_;
  std::unordered_map<uint64_t, size_t> places_;
  double best_ = -HUGE_VAL;
};

// One utterance's search.
class Beam {
 public:
  Beam(const SearchSpace& space, int utterance, const SearchOptions& options)
      : space_(space), options_(options), frames_(space.frames(utterance)) {
    waiting_[0].Add({.state = space.start(), .prediction = space.Begin(utterance)});
  }

  int frame() const { return frame_; }
  int Previous(const Path& path) const { return nodes_[path.prefix].label; }
  std::span<Path> active() { return {active_.data(), done_ ? 0 : active_.size()}; }

  // Makes the best paths of the earliest frame the active ones.
  void Select() {
    while (!waiting_.empty() && waiting_.begin()->first < frames_) {
      const double floor = Floor(0);
      auto earliest = waiting_.extract(waiting_.begin());
      std::vector<Path>& paths = earliest.mapped().paths();
      std::erase_if(paths, [&](const Path& path) { return path.score < floor; });
      if (paths.empty()) continue;
      std::ranges::stable_sort(paths, std::greater(), &Path::score);
      paths.resize(std::min<size_t>(paths.size(), options_.beam));
      active_ = std::move(paths);
      round_ = earliest.key() == frame_ ? round_ + 1 : 0;
      frame_ = earliest.key();
      return;
    }
    done_ = true;
  }

  void Extend(const Path& path, const Scores& row) {
    const int previous = Previous(path);
    for (const Move& move : space_.moves()[path.state]) {
      if (!SearchSpace::Allows(move, frame_, frames_, previous)) continue;
      Path next = path;
      next.state = move.to;
      next.promises |= (move.when & kPromises) | (move.emits ? kNotLastPosition : kAlways);
      if ((next.promises & kLastPosition) != 0 && (next.promises & kNotLastPosition) != 0) continue;
      next.score += move.weight;
      for (const Output& read : move.reads) next.score += row[space_.Column(read, previous)];
      const int frame = frame_ + move.frames;
      if (move.emits) {
        if (move.reach > 0 || round_ < space_.max_symbols()) Emit(next, frame, row);
      } else if (std::isfinite(next.score)) {
        waiting_[frame].Add(std::move(next));
      }
    }
  }

  // If no path reached the end, it is the best of those that got furthest.
  Hypothesis Best() {
    Bucket ends;
    for (const Path& path : waiting_[frames_].paths()) {
      if (!space_.IsFinal(path.state) || (path.promises & kNotLastPosition) != 0) continue;
      ends.Add({.prefix = path.prefix, .score = path.score});
    }
    const std::vector<Path>& paths = ends.paths().empty() ? active_ : ends.paths();
    if (paths.empty()) return {};
    const Path& best = *std::ranges::max_element(paths, {}, &Path::score);
    Hypothesis hypothesis{.score = ends.paths().empty() ? -HUGE_VAL : best.score};
    for (int node = best.prefix; node != 0; node = nodes_[node].parent) {
      hypothesis.labels.push_back(nodes_[node].label);
    }
    std::ranges::reverse(hypothesis.labels);
    return hypothesis;
  }

 private:
  struct Node {
    int parent = 0;
    int label = SearchSpace::kNoLabel;
  };

  // The least score worth keeping at a frame. Scores only fall, so later frames count too.
  double Floor(int frame) const {
    double best = -HUGE_VAL;
    for (auto at = waiting_.lower_bound(frame); at != waiting_.end(); ++at) {
      best = std::max(best, at->second.best());
    }
    return best - options_.margin;
  }

  void Emit(const Path& path, int frame, const Scores& row) {
    const double floor = Floor(frame);
    for (int rank = 0;; ++rank) {
      const int label = row.Likely(rank).id;
      const double score = path.score + row.Likely(rank).score;
      if (!(score > floor)) break;
      if ((path.promises & kNewLabel) != 0 && label == Previous(path)) continue;
      const auto [child, fresh] = children_.try_emplace(int64_t{path.prefix} << 32 | label,
                                                        static_cast<int>(nodes_.size()));
      if (fresh) nodes_.push_back({path.prefix, label});
      waiting_[frame].Add({child->second, path.state, 0, score, path.prediction});
    }
  }

  const SearchSpace& space_;
  SearchOptions options_;
  int frames_;
  int frame_ = -1;
  int round_ = 0;  // How many came before in this frame.
  bool done_ = false;
  std::vector<Path> active_;
  std::map<int, Bucket> waiting_;
  std::vector<Node> nodes_ = {{}};
  std::unordered_map<int64_t, int> children_;
};

}  // namespace

std::vector<Hypothesis> BeamSearch(SearchSpace& space, const SearchOptions& options) {
  std::vector<Beam> beams;
  beams.reserve(space.utterances());
  for (int b = 0; b < space.utterances(); ++b) beams.emplace_back(space, b, options).Select();
  while (true) {
    std::vector<Predictions::Update> updates;
    std::vector<SearchSpace::Query> queries;
    std::vector<int64_t> first_rows;
    for (int b = 0; b < space.utterances(); ++b) {
      first_rows.push_back(std::ssize(queries));
      for (Path& path : beams[b].active()) {
        if (path.stale) updates.push_back({&path.prediction, beams[b].Previous(path)});
        path.stale = false;
        queries.push_back({b, beams[b].frame(), &path.prediction, beams[b].Previous(path)});
      }
    }
    if (queries.empty()) break;
    space.Predict(updates);
    // One more label than the beam, because a move may exclude one.
    const ScoreTable table = space.Score(queries, options.beam + 1);
    ParallelFor(space.utterances(), [&](int64_t b, int) {
      for (int64_t row = first_rows[b]; const Path& path : beams[b].active()) {
        beams[b].Extend(path, table[row++]);
      }
      beams[b].Select();
    });
  }
  std::vector<Hypothesis> best;
  best.reserve(beams.size());
  for (Beam& beam : beams) best.push_back(beam.Best());
  return best;
}

}  // namespace treadle
