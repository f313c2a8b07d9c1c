// All utterances look for their next label, a few frames at a time, and then the predictor reads
// those labels in one batch. So it runs once per label, and not once per frame.
#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "treadle/model/search_space.h"

namespace treadle {
namespace {

// The joint's time goes to reading its weights until it has about this many rows. On a GPU, a row
// that is computed in vain also costs far less than another wait for the device.
constexpr int kFreeRows = 32;
constexpr int kFreeGpuRows = 512;
constexpr int kMaxLookAhead = 8;

struct Walker {
  int utterance = 0;
  int frames = 0;
  int state = 0;
  Prediction prediction{};
  int frame = 0;
  int symbols = 0;    // Emitted in this frame.
  bool stale = true;  // The prediction has yet to read the last label.
  std::vector<int> labels{};
  std::vector<int> label_frames{};

  int previous() const { return labels.empty() ? SearchSpace::kNoLabel : labels.back(); }
  bool done() const { return frame >= frames; }
};

bool IsDuration(const Output& read) { return read.kind == OutputKind::kDuration; }

// As in NeMo, the last move may land on the end or beyond it whatever the topology says.
bool Allows(const Move& move, const Walker& walker) {
  const Move relaxed = {.when = move.when & ~uint32_t{kNotToEnd},
                        .reach = std::min(move.reach, walker.frames - walker.frame)};
  return SearchSpace::Allows(relaxed, walker.frame, walker.frames, walker.previous());
}

// The likeliest token decides, and then the likeliest duration. If no move reads both, as with a
// blank of no frames, it is the token's shortest move. Returns the move, if any, and its token.
std::pair<const Move*, int> Choose(const SearchSpace& space, const Walker& walker,
                                   const Scores& row) {
  const Output duration = {OutputKind::kDuration, row.LikeliestDuration()};
  std::pair<const Move*, int> choice;
  std::tuple<double, int, bool, int> best;
  for (const Move& move : space.moves()[walker.state]) {
    if (!Allows(move, walker)) continue;
    Scores::Label token = row.Likely(0);
    if (!move.emits) {
      const auto read = std::ranges::find_if_not(move.reads, IsDuration);
      const int column = read == move.reads.end() ? 0 : space.Column(*read, walker.previous());
      token = {column, read == move.reads.end() ? 0 : row[column]};
    } else if ((move.when & kNewLabel) != 0 && token.id == walker.previous()) {
      token = row.Likely(1);
    }
    if (token.id == SearchSpace::kNoLabel) continue;
    const std::tuple rank(token.score + move.weight, -token.id,
                          std::ranges::count(move.reads, duration) > 0, -move.frames);
    if (choice.first != nullptr && !(rank > best)) continue;
    best = rank;
    choice = {&move, token.id};
  }
  return choice;
}

// Whether the label would give the predictor a context that it has had in this frame. The same
// labels would then follow again and again. Models that may skip frames for free never learn not
// to.
bool GoesInACircle(const Walker& walker, int label, int context) {
  const auto end = walker.labels.end();
  const auto earliest = std::max<int64_t>(context, std::ssize(walker.labels) - walker.symbols);
  for (int64_t count = earliest; context > 0 && count <= std::ssize(walker.labels); ++count) {
    const auto last = walker.labels.begin() + count - 1;
    if (*last == label && std::equal(end - (context - 1), end, last - (context - 1))) return true;
  }
  return false;
}

void Advance(const SearchSpace& space, Walker& walker, const Scores& row) {
  const auto [move, token] = Choose(space, walker, row);
  int frames = 1;
  const bool repeatable =
      move != nullptr && move->emits && move->frames == 0 && move->to == walker.state;
  if (move != nullptr && !(repeatable && GoesInACircle(walker, token, space.context()))) {
    walker.state = move->to;
    frames = move->frames;
    walker.stale = move->emits;
    if (move->emits) walker.labels.push_back(token);
    if (move->emits) walker.label_frames.push_back(walker.frame);
  }
  if (frames == 0 && walker.stale && ++walker.symbols >= space.max_symbols()) frames = 1;
  if (frames > 0) walker.symbols = 0;
  walker.frame += frames;
}

// Moves each walker on until it emits a label or has used the rows that were computed for it.
void Walk(SearchSpace& space, std::span<Walker* const> walkers) {
  const int free_rows = space.on_host() ? kFreeRows : kFreeGpuRows;
  const int ahead = std::clamp(free_rows / static_cast<int>(walkers.size()), 1, kMaxLookAhead);
  std::vector<SearchSpace::Query> queries;
  for (const Walker* walker : walkers) {
    for (int t = walker->frame; t < std::min(walker->frame + ahead, walker->frames); ++t) {
      queries.push_back({walker->utterance, t, &walker->prediction, walker->previous()});
    }
  }
  const ScoreTable table = space.Score(queries, /*ranked=*/2);
  for (int row = 0; Walker * walker : walkers) {
    const int first = walker->frame;
    const int end = std::min(first + ahead, walker->frames);
    while (walker->frame < end && !walker->stale) {
      Advance(space, *walker, table[row + walker->frame - first]);
    }
    row += end - first;
  }
}

}  // namespace

bool SuitsGreedySearch(const SearchSpace& space) {
  for (int state = 0; const std::vector<Move>& moves : space.moves()) {
    const bool forced = moves.size() == 1;
    if (!space.IsFinal(state++) && !forced) return false;
    for (const Move& move : moves) {
      const auto tokens = std::ssize(move.reads) - std::ranges::count_if(move.reads, IsDuration);
      const uint32_t ahead = kLastPosition | (move.emits ? 0 : kNotLastPosition | kNewLabel);
      if ((move.when & ahead) != 0 || (!forced && tokens != (move.emits ? 0 : 1))) return false;
    }
  }
  return true;
}

std::vector<Hypothesis> GreedySearch(SearchSpace& space) {
  std::vector<Walker> walkers(space.utterances());
  for (int b = 0; b < space.utterances(); ++b) {
    walkers[b] = {b, space.frames(b), space.start(), space.Begin(b)};
  }
  while (true) {
    std::vector<Walker*> moving;
    std::vector<Predictions::Update> updates;
    for (Walker& walker : walkers) {
      if (walker.done()) continue;
      if (walker.stale) updates.push_back({&walker.prediction, walker.previous()});
      if (!walker.stale) moving.push_back(&walker);
    }
    if (moving.empty() && updates.empty()) break;
    if (moving.size() > updates.size() / 4) {  // Most do not wait for a few in a long silence.
      Walk(space, moving);
      continue;
    }
    space.Predict(updates);
    for (Walker& walker : walkers) walker.stale = false;
  }
  std::vector<Hypothesis> best;
  best.reserve(walkers.size());
  for (Walker& walker : walkers) {
    best.push_back({std::move(walker.labels), {}, std::move(walker.label_frames)});
  }
  return best;
}

}  // namespace treadle
