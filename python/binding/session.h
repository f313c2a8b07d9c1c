// What one call from Python borrows: arrays, a stream and an allocator.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string_view>
#include <vector>

#include "treadle/loss/loss.h"

namespace treadle::python {

namespace nb = nanobind;

inline constexpr int kArcColumns = 7;

/// Make, use and destroy it while holding the GIL. Its backend may be used without.
class Session {
 public:
  /// `to_dlpack` turns the framework's tensor into a capsule; None takes arrays as they are.
  /// `allocate(bytes)` returns a tensor on the device, to serve as scratch; with None the backend
  /// finds its own. `gpu` is a CUDA device's index, or -1 for the CPU.
  explicit Session(nb::object to_dlpack = nb::none(), nb::object allocate = nb::none(),
                   int gpu = -1, uintptr_t stream = 0, bool deterministic = false);

  Backend& backend() { return *backend_; }

  /// A view that lasts as long as the session. None gives an undefined one.
  TensorView View(std::string_view name, nb::handle array);

  /// The first `kCount` of the package's own arrays.
  template <size_t kCount>
  std::array<TensorView, kCount> Views(const nb::tuple& arrays) {
    std::array<TensorView, kCount> views;
    for (size_t i = 0; i < std::min(kCount, arrays.size()); ++i)
      views[i] = View("an array", arrays[i]);
    return views;
  }

  /// `count` graphs from `arcs`, int32 [N, 7] in host memory with the rows (graph, source,
  /// destination, unit, frame, position, step), and `weights`, [N] or None. Without arcs there are
  /// no graphs.
  std::vector<Graph> Graphs(std::string_view name, nb::handle arcs, nb::handle weights,
                            int64_t count);

 private:
  nb::object to_dlpack_;
  std::vector<nb::ndarray<nb::ro>> arrays_;
  std::unique_ptr<Backend> backend_;
};

/// The result of `work()`, which runs without the GIL.
template <class Work>
auto Unlocked(const Work& work) {
  const nb::gil_scoped_release unlocked;
  return work();
}

Vocabulary VocabularyOf(const Loss& loss, int64_t size);

/// A `Layout` of _call.py.
nb::tuple LayoutOf(const Shape& shape, DType dtype);

/// A NumPy array that shares a row-major tensor in host memory.
template <class T>
nb::object ToNumpy(const Tensor& host) {
  const nb::capsule owner(new Tensor(host),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> shape(host.shape.begin(), host.shape.end());
  return nb::ndarray<nb::numpy, T>(host.data, shape.size(), shape.data(), owner).cast();
}

void BindSession(nb::module_& module);
void BindLoss(nb::module_& module);
void BindBands(nb::module_& module);
void BindGraphs(nb::module_& module);
void BindAlignment(nb::module_& module);
void BindPictures(nb::module_& module);
void BindSpeech(nb::module_& module);

}  // namespace treadle::python
