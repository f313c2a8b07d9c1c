#include "binding/session.h"

#include <algorithm>
#include <array>
#include <span>
#include <unordered_map>
#include <utility>

#include "treadle/api/open.h"
#include "treadle/backend/tensor.h"
#include "treadle/base/check.h"
#include "treadle/schema/graph_order.h"

namespace treadle::python {
namespace {

using Array = nb::ndarray<nb::ro>;

Array Import(std::string_view name, nb::handle to_dlpack, nb::handle object) {
  Array array;
  if (!nb::try_cast(to_dlpack.is_none() ? nb::borrow(object) : to_dlpack(object), array, false)) {
    Fail("{} is of type {}; expected an array of numbers in the machine's byte order", name,
         nb::inst_name(object).c_str());
  }
  return array;
}

DType DTypeFrom(std::string_view name, nb::dlpack::dtype dtype) {
  using enum nb::dlpack::dtype_code;
  constexpr std::array kKnown = {
      std::pair{Float, DType::kFloat32}, std::pair{Float, DType::kFloat64},
      std::pair{Float, DType::kFloat16}, std::pair{Bfloat, DType::kBFloat16},
      std::pair{Int, DType::kInt32},     std::pair{Int, DType::kInt64}};
  for (const auto& [code, known] : kKnown) {
    if (dtype.code == static_cast<uint8_t>(code) && dtype.bits == 8 * SizeOf(known)) return known;
  }
  Fail(
      "{} has an unsupported {}-bit dtype; scores are float16, bfloat16, float32 or float64, and "
      "labels and lengths int32 or int64",
      name, dtype.bits);
}

Device DeviceOf(std::string_view name, const Array& array) {
  const int type = array.device_type();
  if (type == nb::device::cuda::value) return {DeviceType::kCuda, array.device_id()};
  Require(type == nb::device::cpu::value || type == nb::device::cuda_host::value,
          "{} is on a device of DLPack type {}; expected the CPU or CUDA", name, type);
  return {};
}

// Scratch from the framework's pool, which follows its streams and graph captures.
class FrameworkAllocator final : public Allocator {
 public:
  FrameworkAllocator(nb::object to_dlpack, nb::object allocate)
      : to_dlpack_(std::move(to_dlpack)), allocate_(std::move(allocate)) {}

  void* Allocate(size_t bytes) override {
    const nb::gil_scoped_acquire gil;
    std::erase_if(blocks_, [](const auto& entry) { return entry.second.freed; });
    Array array = Import("scratch", to_dlpack_, allocate_(bytes));
    void* data = const_cast<void*>(array.data());
    blocks_.emplace(data, Block{std::move(array)});
    return data;
  }

  // Giving a block back needs the GIL, so it waits until the GIL is held anyway.
  void Free(void* block, size_t /*bytes*/) noexcept override {
    blocks_.find(block)->second.freed = true;
  }

 private:
  struct Block {
    Array array;
    bool freed = false;
  };

  nb::object to_dlpack_;
  nb::object allocate_;
  std::unordered_map<void*, Block> blocks_;
};

// Arcs do not say how many states there are. The final one is the highest, if any arc enters it.
int32_t CountStates(std::string_view name, std::span<const Arc> arcs) {
  int64_t states = 0;
  bool ends = arcs.empty();
  for (const Arc& arc : arcs) {
    states = std::max<int64_t>(states, int64_t{1} + std::max(arc.source, arc.destination));
    ends |= arc.unit == kTerminal;
  }
  if (!ends) ++states;
  Require(states <= MaxStatesFor(std::ssize(arcs)),
          "{} has {} arcs but a state {}; number the states from 0", name, arcs.size(), states - 1);
  return static_cast<int32_t>(states);
}

}  // namespace

Session::Session(nb::object to_dlpack, nb::object allocate, int gpu, uintptr_t stream,
                 bool deterministic)
    : to_dlpack_(std::move(to_dlpack)) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python knows a stream only as a number.
  BackendOptions options{.stream = reinterpret_cast<void*>(stream), .deterministic = deterministic};
  if (gpu >= 0) options.device = {DeviceType::kCuda, gpu};
  if (!allocate.is_none()) {
    options.allocator = std::make_shared<FrameworkAllocator>(to_dlpack_, std::move(allocate));
  }
  backend_ = OpenBackend(options);
}

TensorView Session::View(std::string_view name, nb::handle array) {
  if (array.is_none()) return {};
  const Array& held = arrays_.emplace_back(Import(name, to_dlpack_, array));
  Require(held.ndim() >= 1 && held.ndim() <= Shape::kMaxRank,
          "{} has {} axes; expected an array of 1 to {}, even for one utterance", name, held.ndim(),
          Shape::kMaxRank);
  return {const_cast<void*>(held.data()), DTypeFrom(name, held.dtype()), DeviceOf(name, held),
          Shape(std::span(held.shape_ptr(), held.ndim())),
          Shape(std::span(held.stride_ptr(), held.ndim()))};
}

std::vector<Graph> Session::Graphs(std::string_view name, nb::handle arcs, nb::handle weights,
                                   int64_t count) {
  if (arcs.is_none()) return {};
  const TensorView table = View(name, arcs);
  Require(table.rank() == 2 && table.shape[1] == kArcColumns && table.dtype == DType::kInt32 &&
              table.device.type == DeviceType::kCpu,
          "{} is not a table of arcs in host memory", name);
  const Tensor scores =
      weights.is_none() ? Tensor{} : ToHost(backend(), View(name, weights), DType::kFloat64);
  Require(!scores.defined() || scores.elements() == table.shape[0], "{} has {} arcs but {} scores",
          name, table.shape[0], scores.elements());
  const auto at = [&](int64_t arc, int column) {
    return table.as<int32_t>()[arc * table.strides[0] + column * table.strides[1]];
  };
  std::vector<Graph> graphs(count);
  for (int64_t arc = 0, end = 0; arc < table.shape[0];) {
    const int32_t owner = at(arc, 0);
    Require(owner >= 0 && owner < count, "{} has a graph {}, but the batch has {} utterances", name,
            owner, count);
    while (end < table.shape[0] && at(end, 0) == owner) ++end;
    std::vector<Arc>& own = graphs[owner].arcs;
    if (own.empty()) own.reserve(end - arc);
    for (; arc < end; ++arc) {
      own.push_back({at(arc, 1), at(arc, 2), at(arc, 3), at(arc, 4), at(arc, 5), at(arc, 6),
                     scores.defined() ? scores.as<double>()[arc] : 0});
    }
  }
  for (Graph& graph : graphs) graph.states = CountStates(name, graph.arcs);
  return graphs;
}

void BindSession(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Session>(module, "Session")
      .def(nb::init<nb::object, nb::object, int, uintptr_t, bool>(), "to_dlpack"_a = nb::none(),
           "allocate"_a = nb::none(), "gpu"_a = -1, "stream"_a = 0, "deterministic"_a = false)
      .def(
          "synchronize", [](Session& session) { session.backend().Synchronize(); },
          nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace treadle::python
