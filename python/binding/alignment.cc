// Alignments. Making their named tuples in Python would take several times as long as aligning.
#include "binding/alignment.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "binding/call.h"

namespace treadle::python {
namespace {

// As `tuple.__new__(type, fields)`. The fields are numbers and strings, which can be in no cycle,
// so the collector is spared the visits.
template <class... Fields>
nb::object NamedTuple(nb::handle type, const Fields&... fields) {
  const nb::tuple arguments = nb::make_tuple(nb::make_tuple(fields...));
  PyObject* made =
      PyTuple_Type.tp_new(reinterpret_cast<PyTypeObject*>(type.ptr()), arguments.ptr(), nullptr);
  if (made == nullptr) throw nb::python_error();
  PyObject_GC_UnTrack(made);
  return nb::steal(made);
}

// A byte token, or a word cut short, need not be valid UTF-8.
nb::object Text(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

// Few callers look at the arcs, so they wait as bytes, which unlike a C++ object can be pickled.
nb::list UnpackArcs(const nb::bytes& packed, const nb::list& steps, nb::handle type) {
  nb::list arcs;
  for (size_t at = 0; at + sizeof(AlignedArc) <= packed.size(); at += sizeof(AlignedArc)) {
    AlignedArc a;
    std::memcpy(&a, packed.c_str() + at, sizeof(a));
    const nb::object step =
        a.step >= 0 && a.step < std::ssize(steps) ? nb::object(steps[a.step]) : nb::none();
    arcs.append(NamedTuple(type, step, a.frame, a.frames, a.position, a.unit, a.advances, a.emits,
                           a.confidence));
  }
  return arcs;
}

nb::list Align(Call& call, TokenTable tokens, std::optional<double> frame_shift,
               nb::handle segment_type) {
  const PathWriter writer(std::move(tokens), frame_shift, segment_type);
  nb::list results;
  for (const Alignment& path : Unlocked(
           [&] { return call.loss.Align(call.session.backend(), call.model, call.transcripts); })) {
    results.append(writer(path));
  }
  return results;
}

}  // namespace

PathWriter::PathWriter(TokenTable tokens, std::optional<double> frame_shift,
                       nb::handle segment_type)
    : segmenter_(std::move(tokens)), frame_shift_(frame_shift), segment_type_(segment_type) {
  CheckFrameShift(frame_shift);
}

nb::list PathWriter::Segments(const std::vector<Segment>& segments) const {
  const auto seconds = [this](int frame) {
    return frame_shift_ ? std::optional(Seconds(frame, *frame_shift_)) : std::nullopt;
  };
  nb::list made;
  for (const Segment& s : segments) {
    made.append(NamedTuple(segment_type_, Text(s.text), s.position, s.labels, s.skipped, s.unit,
                           s.frame, s.frames, s.confidence, seconds(s.frame),
                           seconds(s.frame + s.frames)));
  }
  return made;
}

nb::tuple PathWriter::operator()(const Alignment& path, std::span<const Letter> written) const {
  const auto [tokens, words, skipped_frames] = segmenter_.Cut(path, written);
  return nb::make_tuple(path.cost, path.loss, Segments(tokens), Segments(words),
                        Segments(skipped_frames),
                        nb::bytes(path.arcs.data(), path.arcs.size() * sizeof(AlignedArc)));
}

void BindAlignment(nb::module_& module) {
  module.def("parse_tokens", [](const nb::bytes& text, std::string_view source) {
    return ParseTokens({text.c_str(), text.size()}, source);
  });
  module.def("align", &Align, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("unpack_arcs", &UnpackArcs);
}

}  // namespace treadle::python
