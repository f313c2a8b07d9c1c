// Explicit graphs. They cross as a table of arcs and their weights, as Session::Graphs() reads
// them.
#include "treadle/loss/graphs.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "binding/session.h"
#include "treadle/fst/compose.h"
#include "treadle/loss/log_probabilities.h"
#include "treadle/schema/graph_order.h"
#include "treadle/schema/schemas.h"
#include "treadle/schema/template_text.h"

namespace treadle::python {
namespace {

nb::object Indices(const std::vector<int64_t>& values) {
  const Tensor host = HostTensor({std::ssize(values)}, DType::kInt64);
  std::ranges::copy(values, host.as<int64_t>());
  return ToNumpy<int64_t>(host);
}

// What Graph._from_columns() takes: the table's columns but the first, and the weights.
nb::tuple ColumnsOf(std::span<const Graph> graphs) {
  const int64_t count = CountArcs(graphs);
  const Tensor columns = HostTensor({kArcColumns - 1, count}, DType::kInt32);
  const Tensor weights = HostTensor({count}, DType::kFloat64);
  for (int64_t at = 0; const Graph& graph : graphs) {
    for (const Arc& arc : graph.arcs) {
      int32_t* out = columns.as<int32_t>() + at;
      for (int column = 0; const int32_t value : {arc.source, arc.destination, arc.unit, arc.frame,
                                                  arc.position, arc.step}) {
        out[column++ * count] = value;
      }
      weights.as<double>()[at++] = arc.weight;
    }
  }
  return nb::make_tuple(ToNumpy<int32_t>(columns), ToNumpy<double>(weights));
}

nb::tuple ColumnsOf(const Graph& graph) { return ColumnsOf({&graph, 1}); }

// Python's form of a function that derives a graph from a topology and a vocabulary.
template <class... Args, class Derive>
auto Deriving(Derive derive) {
  return [derive](const Loss& loss, int64_t vocab_size, const Args&... args) {
    return ColumnsOf(derive(loss.topology(), VocabularyOf(loss, vocab_size), args...));
  };
}

nb::tuple Lattices(const Loss& loss, int vocab_size, const nb::tuple& labels) {
  Session session;
  const Transcripts transcripts{session.View("targets", labels[0]),
                                session.View("logit_lengths", labels[1]),
                                session.View("target_lengths", labels[2])};
  const std::vector<Graph> graphs =
      Unlocked([&] { return BatchedGraphs(loss, session.backend(), transcripts, vocab_size); });
  nb::list counts;
  for (const Graph& graph : graphs) counts.append(graph.arcs.size());
  return nb::make_tuple(ColumnsOf(graphs), counts);
}

nb::tuple ComposeTables(const nb::tuple& unit, const nb::tuple& temporal, bool connect) {
  Session session;
  const Graph first = session.Graphs("the unit schema", unit[0], unit[1], 1)[0];
  const Graph second = session.Graphs("the temporal schema", temporal[0], temporal[1], 1)[0];
  std::vector<ArcOrigin> origins;
  const Graph lattice = Unlocked([&] { return Compose(first, second, connect, &origins); });
  std::vector<int64_t> pairs;
  for (const ArcOrigin& arc : origins) pairs.insert(pairs.end(), {arc.unit_arc, arc.temporal_arc});
  return nb::make_tuple(ColumnsOf(lattice), Indices(pairs));
}

void ScoreTables(Session& session, nb::handle arcs, nb::handle weights, bool tropical,
                 nb::handle totals, nb::handle posteriors) {
  const TensorView totals_view = session.View("totals", totals);
  const TensorView posteriors_view = session.View("posteriors", posteriors);
  const std::vector<Graph> graphs = session.Graphs("arcs", arcs, nb::none(), totals_view.shape[0]);
  const ScoreOptions options{tropical, posteriors_view.defined(), session.View("scores", weights)};
  const nb::gil_scoped_release unlocked;
  const GraphScores scores = ScoreGraphs(session.backend(), graphs, options);
  session.backend().Copy(totals_view, scores.totals);
  if (options.posteriors) session.backend().Copy(posteriors_view, scores.posteriors);
}

nb::object Offsets(nb::handle arcs, int64_t count, const std::vector<int64_t>& logits) {
  return Indices(LogitOffsets(Session().Graphs("arcs", arcs, nb::none(), count), Shape(logits)));
}

nb::object Relabel(nb::handle states, int positions, int frames) {
  Session session;
  auto numbers = ToVector<int64_t>(session.backend(), session.View("states", states));
  for (int64_t& state : numbers) state = RelabelState(state, positions, frames);
  return Indices(numbers);
}

void BindLogProbabilities(nb::module_& module) {
  using Self = LogProbabilities;
  using Offsets = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  nb::class_<Self>(module, "LogProbabilities")
      .def("__init__",
           [](Self* self, const std::vector<int64_t>& logits, const Offsets& offsets) {
             new (self) Self(Shape(logits), {offsets.data(), offsets.size()});
           })
      .def("shapes",
           [](const Self& self, Session& session, nb::handle logits) {
             const auto shapes = self.Shapes(session.backend(), session.View("logits", logits));
             return nb::make_tuple(LayoutOf(shapes.losses, shapes.score_dtype),
                                   LayoutOf(shapes.saved, shapes.score_dtype));
           })
      .def("forward",
           [](const Self& self, Session& session, const nb::tuple& arrays) {
             const auto views = session.Views<3>(arrays);
             Unlocked([&] { self.Forward(session.backend(), views[0], views[1], views[2]); });
           })
      .def("backward", [](const Self& self, Session& session, const nb::tuple& arrays) {
        const auto views = session.Views<4>(arrays);
        Unlocked([&] { self.Backward(session.backend(), views[0], views[1], views[2], views[3]); });
      });
}

}  // namespace

Vocabulary VocabularyOf(const Loss& loss, int64_t size) {
  return MakeVocabulary(loss.topology(), size, loss.options().blank.value_or(0));
}

void BindGraphs(nb::module_& module) {
  using Labels = std::vector<int32_t>;
  module.def("unit_schema", Deriving<Labels>(&UnitSchema));
  module.def("temporal_schema",
             Deriving<int>([](const auto&... args) { return TemporalSchema(args...); }));
  module.def("grid", Deriving<Labels, int>(&Grid));
  module.def("lattices", &Lattices);
  module.def("template", [](const Loss& loss) { return FormatTopology(loss.topology()); });
  module.def("compose", &ComposeTables);
  module.def("score", &ScoreTables, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
  module.def("logit_offsets", &Offsets);
  module.def("relabel_states", &Relabel);
  BindLogProbabilities(module);
}

}  // namespace treadle::python
