// treadle._core. It knows arrays only through DLPack, so no PyTorch release can break it.
#include <nanobind/stl/string_view.h>

#include "binding/session.h"
#include "treadle/api/open.h"
#include "treadle/base/error.h"

namespace treadle::python {
namespace {

void BindErrors(nb::module_& module) {
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<InvalidArgument> invalid(module, "InvalidArgument",
                                               nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  const nb::exception<OptionError> option(module, "OptionError", invalid);
}

void Bind(nb::module_& module) {
  // PyTorch's operator tables keep cached losses alive until the process ends.
  nb::set_leak_warnings(false);
  module.attr("version") = Version();
  BindErrors(module);
  BindSession(module);
  BindLoss(module);
  BindBands(module);
  BindGraphs(module);
  BindAlignment(module);
  BindPictures(module);
  BindSpeech(module);
}

}  // namespace
}  // namespace treadle::python

NB_MODULE(_core, module) { treadle::python::Bind(module); }
