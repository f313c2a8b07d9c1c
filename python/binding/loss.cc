// Losses: their options, and the passes over a batch. The GIL is released during each pass.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "binding/call.h"
#include "treadle/base/check.h"

namespace treadle::python {
namespace {

using nb::literals::operator""_a;

template <class T>
T Scalar(std::string_view name, nb::handle value) {
  T scalar{};
  if (!nb::try_cast(value, scalar)) {
    Fail("{} is {}; expected a valid {}", name, nb::repr(value).c_str(),
         nb::type_name(nb::cast(scalar).type()).c_str());
  }
  return scalar;
}

Model ModelOf(Session& session, const nb::tuple& inputs) {
  if (inputs.size() == 3) {
    return Logits{session.View("logits", inputs[0]), Scalar<bool>("banded", inputs[1]),
                  Scalar<int>("max_frames", inputs[2])};
  }
  if (inputs.size() == 5) {
    return Additive{session.View("am", inputs[0]), session.View("lm", inputs[1]),
                    Scalar<double>("lm_only_scale", inputs[2]),
                    Scalar<double>("am_only_scale", inputs[3]),
                    Scalar<bool>("batch_unigram", inputs[4])};
  }
  return Joint{session.View("encoder", inputs[0]),
               session.View("predictor", inputs[1]),
               session.View("weight", inputs[2]),
               session.View("bias", inputs[3]),
               ParseActivation(Scalar<std::string>("activation", inputs[5])),
               Scalar<double>("dropout", inputs[6]),
               session.View("seed", inputs[4])};
}

nb::tuple Shapes(Call& call) {
  const LossShapes shapes = call.loss.Shapes(call.session.backend(), call.model, call.transcripts);
  return nb::make_tuple(LayoutOf(shapes.losses, shapes.loss_dtype),
                        LayoutOf(shapes.saved, shapes.score_dtype),
                        LayoutOf(shapes.occupancies, shapes.score_dtype));
}

void Forward(Call& call, const nb::tuple& outputs) {
  const auto [losses, saved, occupancies, unit, temporal] = call.session.Views<5>(outputs);
  const LossOutputs views{losses, saved, occupancies, unit, temporal};
  const nb::gil_scoped_release unlocked;
  call.loss.Forward(call.session.backend(), call.model, call.transcripts, views);
}

void Backward(Call& call, nb::handle saved, nb::handle upstream, const nb::tuple& gradients) {
  const auto given = call.session.Views<4>(gradients);
  const GradientViews views = std::holds_alternative<Logits>(call.model)
                                  ? GradientViews{given[0]}
                                  : GradientViews{{}, given[0], given[1], given[2], given[3]};
  const TensorView saved_view = call.session.View("saved", saved);
  const TensorView upstream_view = call.session.View("the upstream gradient", upstream);
  const nb::gil_scoped_release unlocked;
  call.loss.Backward(call.session.backend(), call.model, call.transcripts, saved_view,
                     upstream_view, views);
}

using NamedOptions = std::vector<std::pair<std::string, std::string>>;

LossOptions Parse(const NamedOptions& named) {
  LossOptions options;
  for (const auto& [name, value] : named) SetOption(options, name, value);
  return options;
}

void MakeLoss(Loss* self, const NamedOptions& named) { new (self) Loss(Parse(named)); }

std::vector<std::string> StepNames(const Loss& loss) {
  std::vector<std::string> names;
  for (const Step& step : loss.topology().steps) names.push_back(step.name);
  return names;
}

}  // namespace

nb::tuple LayoutOf(const Shape& shape, DType dtype) {
  return nb::make_tuple(std::vector<int64_t>(shape.begin(), shape.end()), NameOf(dtype));
}

Call::Call(Session& session, const Loss& loss, const nb::tuple& inputs, const nb::tuple& labels)
    : session(session),
      loss(loss),
      model(ModelOf(session, inputs)),
      transcripts{
          session.View("targets", labels[0]),
          session.View("logit_lengths", labels[1]),
          session.View("target_lengths", labels[2]),
          {session.View("the band's begin", labels[3]), session.View("the band's end", labels[4]),
           Scalar<int>("the band's width", labels[5])}} {
  const int64_t batch = transcripts.logit_lengths.shape[0];
  unit_schemas = session.Graphs("unit_schemas", labels[6], labels[7], batch);
  temporal_schemas = session.Graphs("temporal_schemas", labels[8], labels[9], batch);
  transcripts.unit_schemas = unit_schemas;
  transcripts.temporal_schemas = temporal_schemas;
}

void BindLoss(nb::module_& module) {
  nb::class_<Loss>(module, "Loss")
      .def("__init__", &MakeLoss, "options"_a)
      .def_prop_ro("step_names", &StepNames)
      .def_prop_ro("frame_rows", [](const Loss& loss) { return loss.topology().frame_rows; });

  module.def("check_options", [](const NamedOptions& named) { Parse(named); });
  module.def("check_activation", [](std::string_view name) { ParseActivation(name); });

  nb::class_<Call>(module, "Call")
      .def(nb::init<Session&, const Loss&, const nb::tuple&, const nb::tuple&>(), "session"_a,
           "loss"_a, "inputs"_a, "labels"_a, nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>())
      .def("shapes", &Shapes)
      .def("forward", &Forward, "outputs"_a)
      .def("backward", &Backward, "saved"_a, "upstream"_a.none(), "gradients"_a);
}

}  // namespace treadle::python
