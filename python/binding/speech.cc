// Models that take audio and text.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <mutex>

#include "binding/alignment.h"
#include "treadle/api/open.h"
#include "treadle/base/check.h"
#include "treadle/model/config.h"
#include "treadle/model/corpus.h"

namespace treadle::python {
namespace {

using nb::literals::operator""_a;

using Samples = nb::ndarray<const float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
// An id, a path or else samples, and a text or else tokens.
using Row = std::tuple<std::string, nb::bytes, std::optional<Samples>, std::optional<std::string>,
                       std::optional<std::vector<int>>>;

ManifestRow RowOf(const Row& given) {
  const auto& [id, path, samples, text, tokens] = given;
  ManifestRow row = {id, {std::string(path.c_str(), path.size())}, text, tokens};
  if (samples) row.samples = std::span(samples->data(), samples->size());
  return row;
}

class Speech {
 public:
  Speech(const std::string& folder, std::string_view device,
         const std::optional<std::string>& dtype)
      : backend_(OpenBackend({.device = FindDevice(device)})) {
    ModelOptions options;
    if (dtype) options.dtype = FindFloatType(*dtype);
    model_ = Unlocked([&] { return LoadModel(*backend_, folder, options); });
  }

  const SpeechModel& model() const { return model_; }
  TokenTable Tokens() const { return model_.tokenizer ? model_.tokenizer->tokens() : TokenTable(); }

  nb::list Transcribe(const std::vector<Row>& rows, int beam) {
    nb::list results;
    const auto run = [&](const auto& all, const auto& options, const auto& handle) {
      TranscribeCorpus(model_, all, {.beam = beam}, options, handle);
    };
    for (const Hypothesis& heard : Collect<Hypothesis>(rows, run)) {
      results.append(nb::make_tuple(model_.Text(heard.labels), heard.labels));
    }
    return results;
  }

  std::vector<double> Score(const std::vector<Row>& rows) {
    return Collect<double>(rows, [&](auto&&... rest) { ScoreCorpus(model_, rest...); });
  }

  nb::list Judge(const std::vector<Row>& rows, nb::handle segment_type) {
    const PathWriter writer(Tokens(), model_.frame_shift(), segment_type);
    nb::list results;
    const double shift = model_.frame_shift();
    for (size_t index = 0; const Review& review : Collect<Review>(
                               rows, [&](auto&&... rest) { ReviewCorpus(model_, rest...); })) {
      nb::list suspects;
      for (const Suspect& s : review.suspects) {
        suspects.append(nb::make_tuple(s.written, s.heard, Seconds(s.frame, shift),
                                       Seconds(s.frame + s.frames, shift), s.cost));
      }
      const std::vector<Letter> written = model_.Written(RowOf(rows[index++]));
      results.append(nb::make_tuple(writer(review.alignment, written), review.misfit, suspects));
    }
    return results;
  }

  nb::object Features(const Row& given) const {
    const ManifestRow row = RowOf(given);
    return ToNumpy<float>(Unlocked([&] { return model_.Features(row); }));
  }

  nb::tuple JointOf(const Row& given) {
    const ManifestRow row = RowOf(given);
    Activation activation{};
    const std::vector<Tensor> parts = Unlocked([&] {
      const std::scoped_lock lock(mutex_);
      const nn::JointBatch batch = PrepareBatch(model_, {&row, 1});
      activation = batch.activation;
      std::vector<Tensor> host;
      for (const nn::Variable& part : {batch.encoder, batch.predictor, batch.weight, batch.bias}) {
        host.push_back(ToHost(*backend_, part.value, DType::kFloat32));
      }
      return host;
    });
    return nb::make_tuple(ToNumpy<float>(parts[0]), ToNumpy<float>(parts[1]),
                          ToNumpy<float>(parts[2]), ToNumpy<float>(parts[3]),
                          static_cast<int>(activation));
  }

 private:
  template <class Result, class Run>
  std::vector<Result> Collect(const std::vector<Row>& given, const Run& run) {
    std::vector<ManifestRow> rows(given.size());
    std::ranges::transform(given, rows.begin(), RowOf);
    CorpusOptions options;
    options.on_progress = [](int64_t /*rows*/) {
      const nb::gil_scoped_acquire locked;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    };
    std::vector<Result> results;
    const RowHandler<Result> keep = [&](const ManifestRow&, const Result& result) {
      results.push_back(result);
    };
    const nb::gil_scoped_release unlocked;
    const std::scoped_lock lock(mutex_);
    run(rows, options, keep);
    return results;
  }

  std::unique_ptr<Backend> backend_;
  SpeechModel model_;
  std::mutex mutex_;
};

}  // namespace

void BindSpeech(nb::module_& module) {
  nb::class_<Speech>(module, "Speech")
      .def(nb::init<const std::string&, std::string_view, const std::optional<std::string>&>(),
           "folder"_a, "device"_a, "dtype"_a.none())
      .def_prop_ro("tokens", &Speech::Tokens)
      .def_prop_ro("frame_shift", [](const Speech& self) { return self.model().frame_shift(); })
      .def_prop_ro("sample_rate",
                   [](const Speech& self) { return self.model().front_end.options().sample_rate; })
      .def_prop_ro("loss", [](const Speech& self) { return Loss(self.model().loss); })
      .def_prop_ro("options", [](const Speech& self) { return ModelSettings(self.model().loss); })
      .def("encode",
           [](const Speech& self, const std::string& text) {
             return self.model().Labels({.text = text}, self.model().vocabulary());
           })
      .def("transcribe", &Speech::Transcribe)
      .def("score", &Speech::Score)
      .def("review", &Speech::Judge)
      .def("features", &Speech::Features)
      .def("joint", &Speech::JointOf);
}

}  // namespace treadle::python
