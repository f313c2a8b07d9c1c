// The C API's errors, contexts, tensors and batches.
#include "treadle/api/c_api.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "treadle/api/c_call.h"
#include "treadle/api/open.h"
#include "treadle/schema/graph_order.h"

namespace treadle::c {
namespace {

// Of a fixed size, so that reporting a lack of memory needs none.
thread_local std::array<char, 2048> last_error;

treadle_status Report(treadle_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

class CallerAllocator final : public Allocator {
 public:
  explicit CallerAllocator(const treadle_context& context) : context_(context) {}

  void* Allocate(size_t bytes) override {
    void* block = context_.allocate(context_.pool, bytes);
    Require<OutOfMemory>(block != nullptr, "the allocator refused {} bytes of scratch", bytes);
    if (reinterpret_cast<uintptr_t>(block) % 64 != 0) {
      Free(block, bytes);
      Fail("the allocator gave a block that is not aligned to 64 bytes");
    }
    return block;
  }
  void Free(void* block, size_t bytes) noexcept override {
    context_.release(context_.pool, block, bytes);
  }

 private:
  treadle_context context_;
};

std::unique_ptr<Backend> Open(const treadle_context* context) {
  if (context == nullptr) return OpenBackend();
  Require((context->allocate == nullptr) == (context->release == nullptr),
          "the context has only one of allocate and release; expected both or neither");
  BackendOptions options{.stream = context->stream, .deterministic = context->deterministic != 0};
  if (context->cuda != 0) options.device = {DeviceType::kCuda, context->device};
  if (context->allocate != nullptr) options.allocator = std::make_shared<CallerAllocator>(*context);
  return OpenBackend(options);
}

static_assert(TREADLE_FLOAT64 == static_cast<int>(DType::kFloat64) &&
              TREADLE_BFLOAT16 == static_cast<int>(DType::kBFloat16) &&
              TREADLE_INT64 == static_cast<int>(DType::kInt64));

TensorView LayoutOf(std::string_view name, const treadle_tensor& tensor) {
  Require(tensor.rank >= 0 && tensor.rank <= std::ssize(tensor.shape),
          "{} has rank {}; expected at most {}", name, tensor.rank, std::size(tensor.shape));
  Require(tensor.dtype >= TREADLE_FLOAT32 && tensor.dtype <= TREADLE_INT64,
          "{} has dtype {}; expected a treadle_dtype", name, tensor.dtype);
  const auto axes = [&](const int64_t* values) { return Shape(std::span(values, tensor.rank)); };
  const Shape shape = axes(tensor.shape);
  return {tensor.data,
          static_cast<DType>(tensor.dtype),
          {},
          shape,
          tensor.strides != nullptr ? axes(tensor.strides) : ContiguousStrides(shape)};
}

Model ModelOf(const Context& context, const treadle_batch& batch) {
  const std::array ranks = {batch.logits.rank, batch.encoder.rank, batch.am.rank};
  Require(std::ranges::count(ranks, 0) == 2,
          "the batch must have either logits or an encoder or am");
  const auto only_with = [](const char* name, const treadle_tensor& model, const char* fields,
                            bool given) {
    Require(!given || model.rank != 0, "{} is of no use in a batch without {}", fields, name);
  };
  only_with("logits", batch.logits, "banded", batch.banded != 0);
  only_with("an encoder", batch.encoder, "a predictor, weight, bias or dropout",
            batch.predictor.rank != 0 || batch.weight.rank != 0 || batch.bias.rank != 0 ||
                batch.dropout != 0);
  only_with("am", batch.am, "lm, lm_only_scale or am_only_scale",
            batch.lm.rank != 0 || batch.lm_only_scale != 0 || batch.am_only_scale != 0);
  if (batch.logits.rank != 0) {
    return Logits{context.View("logits", batch.logits), batch.banded != 0, batch.max_frames};
  }
  if (batch.am.rank != 0) {
    return Additive{context.View("am", batch.am), context.View("lm", batch.lm), batch.lm_only_scale,
                    batch.am_only_scale};
  }
  return Joint{context.View("encoder", batch.encoder),
               context.View("predictor", batch.predictor),
               context.View("weight", batch.weight),
               context.View("bias", batch.bias),
               ParseActivation(&Given("activation", batch.activation)),
               batch.dropout,
               context.View("seed", batch.seed)};
}

// A zeroed arc must mean no frame in a unit schema, and no position in a temporal one.
std::vector<Graph> GraphsOf(const treadle_schema* schemas, int64_t count, GraphKind kind) {
  std::vector<Graph> graphs;
  for (int64_t b = 0; schemas != nullptr && b < count; ++b) {
    const treadle_schema& schema = schemas[b];
    Require(schema.arc_count >= 0 && schema.arc_count <= kMaxArcs &&
                schema.states <= MaxStatesFor(schema.arc_count),
            "schema {} has {} arcs and {} states", b, schema.arc_count, schema.states);
    Graph& graph = graphs.emplace_back(Graph{.states = schema.states});
    graph.arcs.reserve(schema.arc_count);
    for (int64_t index = 0; index < schema.arc_count; ++index) {
      const treadle_arc& arc = (&Given("a schema's arcs", schema.arcs))[index];
      const bool ends = arc.unit == kTerminal;
      graph.arcs.push_back({.source = arc.source,
                            .destination = arc.destination,
                            .unit = arc.unit,
                            .frame = kind == GraphKind::kTemporalSchema && !ends ? arc.frame : -1,
                            .position = kind == GraphKind::kUnitSchema && !ends ? arc.position : -1,
                            .weight = arc.weight});
    }
  }
  return graphs;
}

}  // namespace

treadle_status ReportException() noexcept {
  try {
    throw;
  } catch (const OptionError& error) {
    return Report(TREADLE_INVALID_OPTION, error.what());
  } catch (const InvalidArgument& error) {
    return Report(TREADLE_INVALID_ARGUMENT, error.what());
  } catch (const OutOfMemory& error) {
    return Report(TREADLE_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return Report(TREADLE_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return Report(TREADLE_FAILED, error.what());
  } catch (...) {
    return Report(TREADLE_FAILED, "an unknown exception was thrown");
  }
}

void* Malloc(size_t bytes) {
  void* block = std::malloc(std::max<size_t>(bytes, 1));
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

Context::Context(const treadle_context* context) : backend_(Open(context)) {}

TensorView Context::View(std::string_view name, const treadle_tensor& tensor) const {
  TensorView view = LayoutOf(name, tensor);
  Require(view.data != nullptr || !view.defined() || view.elements() == 0, "the data of {} is NULL",
          name);
  Require(view.data == nullptr || view.defined(), "{} has data, but its rank is 0", name);
  if (tensor.on_host == 0) view.device = backend_->device();
  return view;
}

Call::Call(const treadle_loss* handle, const treadle_context* context, const treadle_batch* batch)
    : Context(context),
      loss(Given("loss", handle).loss),
      model(ModelOf(*this, Given("batch", batch))),
      transcripts{View("targets", batch->targets),
                  View("logit_lengths", batch->logit_lengths),
                  View("target_lengths", batch->target_lengths),
                  {View("band_begin", batch->band_begin), View("band_end", batch->band_end),
                   batch->band_width}} {
  const int64_t count = transcripts.logit_lengths.shape[0];
  transcripts.unit_schemas = unit_schemas =
      GraphsOf(batch->unit_schemas, count, GraphKind::kUnitSchema);
  transcripts.temporal_schemas = temporal_schemas =
      GraphsOf(batch->temporal_schemas, count, GraphKind::kTemporalSchema);
}

}  // namespace treadle::c

using treadle::c::Given;
using treadle::c::Guard;

// NOLINTBEGIN(readability-identifier-naming): these are C's names.

const char* treadle_version() { return TREADLE_VERSION; }

const char* treadle_last_error() { return treadle::c::last_error.data(); }

size_t treadle_tensor_bytes(const treadle_tensor* tensor) {
  size_t bytes = 0;
  Guard([&] {
    const treadle::TensorView view = treadle::c::LayoutOf("tensor", Given("tensor", tensor));
    bytes = view.defined() ? view.bytes() : 0;
  });
  return bytes;
}

treadle_status treadle_synchronize(const treadle_context* context) {
  return Guard([&] { treadle::c::Open(context)->Synchronize(); });
}

void treadle_free(void* result) { std::free(result); }

// NOLINTEND(readability-identifier-naming)
