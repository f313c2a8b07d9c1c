#include "treadle/draw/batch.h"

#include <algorithm>

#include "treadle/base/check.h"
#include "treadle/draw/cells.h"
#include "treadle/draw/heat_map.h"
#include "treadle/draw/render.h"
#include "treadle/draw/scored.h"
#include "treadle/io/segments.h"
#include "treadle/loss/graphs.h"
#include "treadle/loss/one_utterance.h"

namespace treadle {
namespace {

// The largest lattice that is drawn as a graph unasked, counting the states of all its cells.
constexpr int64_t kMaxGlancedStates = 120;

// The arcs of a lattice that an alignment follows.
std::vector<int64_t> ArcsOf(const Alignment& best, const Graph& lattice, const GraphNotes& notes) {
  const std::optional<StateCells> cells = FindCells(lattice, notes);
  std::vector<int64_t> path;
  if (!cells || best.arcs.empty()) return path;
  int state = 0;
  const auto follow = [&](const auto& matches) {
    const auto arc = std::ranges::find_if(
        lattice.arcs, [&](const Arc& one) { return one.source == state && matches(one); });
    if (arc == lattice.arcs.end()) return;
    path.push_back(arc - lattice.arcs.begin());
    state = arc->destination;
  };
  for (const AlignedArc& aligned : best.arcs) {
    follow([&](const Arc& arc) {
      return arc.step == aligned.step &&
             cells->states[arc.destination].frame == aligned.frame + aligned.frames;
    });
  }
  follow([](const Arc& arc) { return arc.unit == kTerminal; });
  return path;
}

class BatchPainter {
 public:
  // It draws the utterances from `first` on that `ids` name.
  BatchPainter(Backend& backend, const Loss& loss, const Model& model,
               const Transcripts& transcripts, int64_t first, std::vector<std::string> ids)
      : backend_(backend),
        loss_(loss),
        model_(model),
        transcripts_(transcripts),
        first_(first),
        ids_(std::move(ids)),
        frames_(ToVector<int64_t>(backend, transcripts.logit_lengths)) {
    if (!OwnSchemas()) labels_ = ToVector<int64_t>(backend, transcripts.target_lengths);
  }

  // Roughly how many the chosen utterance's lattice has, without building it.
  int64_t States() const {
    const int64_t per_frame = OwnSchemas() ? transcripts_.unit_schemas[first_].states - 1
                                           : std::min<int64_t>(labels_[first_] + 1, kMaxArcs) *
                                                 std::ssize(loss_.topology().states);
    return std::clamp<int64_t>(frames_[first_], 0, kMaxArcs / kMaxStates) *
           std::max<int64_t>(per_frame, 0);
  }

  std::string Lattice(PictureOptions options) const {
    CheckDrawable(States(), options.format);
    const Graph lattice = std::move(WeightedGraphs(loss_, backend_, model_, transcripts_)[first_]);
    GraphNotes notes = Notes();
    AddScores(backend_, lattice, notes);
    // Of paths that tie, the one that Align() gives.
    if (!OwnSchemas()) {
      notes.best_path = ArcsOf(loss_.Align(backend_, model_, transcripts_)[first_], lattice, notes);
    }
    if (options.title.empty() && notes.best_path.empty())
      options.title = IdOf(first_) + ": no path";
    return DrawGraph(lattice, notes, options);
  }

  std::string HeatMaps(const PictureOptions& options) const {
    CheckHeatMapFormat(options.format);
    const int64_t end = first_ + std::ssize(ids_);
    return DrawHeatMaps(OwnSchemas() ? MapsOfGraphs(end) : MapsOfGrids(end), options);
  }

 private:
  bool OwnSchemas() const { return !transcripts_.unit_schemas.empty(); }

  const std::string& IdOf(int64_t b) const { return ids_[b - first_]; }

  GraphNotes Notes() const {
    const int64_t outputs = CountOutputs(model_);
    GraphNotes notes{
        .vocabulary = MakeVocabulary(loss_.topology(), outputs, loss_.options().blank.value_or(0))};
    if (!OwnSchemas()) notes.topology = loss_.topology();
    return notes;
  }

  std::vector<HeatMap> MapsOfGraphs(int64_t end) const {
    const std::vector<Graph> lattices = WeightedGraphs(loss_, backend_, model_, transcripts_);
    std::vector<HeatMap> maps;
    for (int64_t b = first_; b < end; ++b) {
      maps.push_back(HeatMapOf(backend_, IdOf(b), lattices[b], Notes()));
    }
    return maps;
  }

  std::vector<HeatMap> MapsOfGrids(int64_t end) const {
    const Tensor occupancies =
        loss_.Evaluate(backend_, model_, transcripts_, {.occupancies = true}).occupancies;
    std::vector<Alignment> best = loss_.Align(backend_, model_, transcripts_);
    backend_.Synchronize();  // From here on the lengths are known to be sound.
    std::vector<HeatMap> maps;
    for (int64_t b = first_; b < end; ++b) {
      const TensorView labels = transcripts_.targets.Slice(0, b, b + 1).Slice(1, 0, labels_[b]);
      std::vector<int> begins;
      if (const TensorView& band = transcripts_.band.begin; band.defined()) {
        begins = ToVector<int>(backend_, band.Slice(0, b, b + 1));
      }
      begins.resize(frames_[b]);
      const int64_t width =
          transcripts_.band.begin.defined() ? occupancies.shape[2] : labels_[b] + 1;
      maps.emplace_back(IdOf(b), ToVector<int32_t>(backend_, labels), std::move(best[b]),
                        std::move(begins), static_cast<int>(width));
      Fill(maps.back(), ToHost(backend_, occupancies.Slice(0, b, b + 1), DType::kFloat32));
    }
    return maps;
  }

  // `occupancies` is [1, T, W, steps].
  void Fill(HeatMap& map, const Tensor& occupancies) const {
    const int64_t width = occupancies.shape[2];
    for (int64_t index = 0; const Step& step : loss_.topology().steps) {
      const float* const values = occupancies.as<float>() + index++;
      if (step.frames == 0 && step.advance == 0) continue;  // It stays in its cell.
      const bool emits = step.emits();
      for (int64_t t = 0; t < map.frames(); ++t) {
        for (int u = map.Begin(t); u < map.End(t); ++u) {
          map.Add(t, u, values[(t * width + u - map.begins[t]) * occupancies.shape[3]], emits);
        }
      }
    }
  }

  Backend& backend_;
  const Loss& loss_;
  const Model& model_;
  const Transcripts& transcripts_;
  int64_t first_;
  std::vector<std::string> ids_;
  std::vector<int64_t> frames_;
  std::vector<int64_t> labels_;
};

std::vector<std::string> IdsOf(const BatchSelection& selection, int64_t count) {
  std::vector<std::string> ids(selection.ids.begin(), selection.ids.end());
  Require(ids.empty() || std::ssize(ids) == count, "there are {} ids for {} utterances", ids.size(),
          count);
  while (std::ssize(ids) < count) ids.push_back(fmt::format("Utterance {}", ids.size()));
  return ids;
}

std::string Draw(const BatchPainter& painter, BatchView view, const PictureOptions& options) {
  const bool suits_graph =
      options.format == PictureFormat::kDot ||
      (options.format != PictureFormat::kHtml && painter.States() <= kMaxGlancedStates);
  const bool graph = view == BatchView::kAuto ? suits_graph : view == BatchView::kLattice;
  return graph ? painter.Lattice(options) : painter.HeatMaps(options);
}

}  // namespace

BatchView ParseBatchView(std::string_view name) {
  if (name == "auto") return BatchView::kAuto;
  if (name == "lattice") return BatchView::kLattice;
  if (name == "heatmap") return BatchView::kHeatMap;
  Fail<OptionError>("view is \"{}\"; expected auto, lattice or heatmap", name);
}

std::string DrawBatch(Backend& backend, const Loss& loss, const Model& model,
                      const Transcripts& transcripts, const BatchSelection& selection,
                      const PictureOptions& options) {
  CheckFrameShift(options.frame_shift);
  const int64_t count = loss.Shapes(backend, model, transcripts).losses[0];
  const int64_t b = selection.utterance.value_or(0);
  Require<OptionError>(b >= 0 && b < count,
                       "utterance is {}, but the batch has {} of them, counted from 0", b, count);
  const std::vector<std::string> ids = IdsOf(selection, count);
  if (options.format == PictureFormat::kHtml && !selection.utterance) {
    return Draw({backend, loss, model, transcripts, 0, ids}, selection.view, options);
  }
  const OneUtterance one = SelectUtterance(loss, backend, model, transcripts, b);
  return Draw({backend, loss, one.model, one.transcripts, one.index, {ids[b]}}, selection.view,
              options);
}

}  // namespace treadle
