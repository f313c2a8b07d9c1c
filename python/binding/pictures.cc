#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "binding/call.h"
#include "treadle/draw/batch.h"
#include "treadle/draw/graph.h"
#include "treadle/io/output_file.h"

namespace treadle::python {
namespace {

using nb::literals::operator""_a;

template <class Draw>
nb::bytes Picture(const Draw& draw) {
  const std::string file = Unlocked(draw);
  return nb::bytes(file.data(), file.size());
}

nb::bytes PictureOfBatch(Call& call, const PictureOptions& options, std::string_view view,
                         std::optional<int> utterance, std::vector<std::string> ids) {
  const BatchSelection selection{ParseBatchView(view), utterance, std::move(ids)};
  return Picture([&] {
    return DrawBatch(call.session.backend(), call.loss, call.model, call.transcripts, selection,
                     options);
  });
}

nb::bytes PictureOfGraph(const nb::tuple& table, const PictureOptions& options, const Loss* loss,
                         int64_t vocab_size) {
  const Graph graph = Session().Graphs("the graph", table[0], table[1], 1)[0];
  GraphNotes notes;
  if (loss != nullptr) notes = {loss->topology(), VocabularyOf(*loss, vocab_size)};
  return Picture([&] { return DrawGraph(graph, notes, options); });
}

}  // namespace

void BindPictures(nb::module_& module) {
  nb::class_<PictureOptions>(module, "PictureOptions")
      .def(
          "__init__",
          [](PictureOptions* self, std::string_view format, TokenTable tokens, std::string title,
             std::optional<double> frame_shift) {
            new (self) PictureOptions{ParsePictureFormat(format), std::move(tokens),
                                      std::move(title), frame_shift};
          },
          "format"_a, "tokens"_a, "title"_a, "frame_shift"_a.none());
  module.def("write_file", [](const nb::bytes& path, const nb::bytes& data) {
    WriteFile({path.c_str(), path.size()}, {data.c_str(), data.size()});
  });
  module.def("draw_batch", &PictureOfBatch, "call"_a, "options"_a, "view"_a, "utterance"_a.none(),
             "ids"_a);
  module.def("draw_graph", &PictureOfGraph, "table"_a, "options"_a, "loss"_a.none(),
             "vocab_size"_a);
  module.def("draw_topology", [](const Loss& loss, const PictureOptions& options) {
    return Picture([&] { return DrawTopology(loss.topology(), options); });
  });
}

}  // namespace treadle::python
