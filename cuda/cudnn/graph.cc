#include "cuda/cudnn/graph.h"

#include <algorithm>
#include <string>
#include <utility>

#include "cuda/library.h"

namespace treadle::cuda::cudnn {
namespace {

const Library& Cudnn() {
  static const Library kLibrary("cuDNN", "the cudnn option",
                                {"libcudnn.so.9", TREADLE_CUDNN_LIBRARY});
  return kLibrary;
}

#define TREADLE_CUDNN(name) TREADLE_FUNCTION_OF(Cudnn, name)

std::string LastProblem() {
  std::array<char, 512> text{};
  TREADLE_CUDNN(cudnnGetLastErrorString)(text.data(), text.size());
  return text.data();
}

void CheckCudnn(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  Fail<Error>("cuDNN failed: {}: {}", TREADLE_CUDNN(cudnnGetErrorString)(status), LastProblem());
}

// Returns how many values there were, of at most `count`.
int64_t Get(const Descriptor& from, Descriptor::Name name, cudnnBackendAttributeType_t type,
            int64_t count, void* values) {
  int64_t found = 0;
  CheckCudnn(
      TREADLE_CUDNN(cudnnBackendGetAttribute)(from.get(), name, type, count, &found, values));
  return std::min(found, count);
}

std::vector<cudnnBackendDescriptor_t> Addresses(const std::vector<Descriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> addresses(descriptors.size());
  std::ranges::transform(descriptors, addresses.begin(), &Descriptor::get);
  return addresses;
}

Layout WithStrides(Layout layout) {
  const Axes& shape = layout.shape;
  if (layout.strides == Axes{}) {
    layout.strides = {shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1};
  }
  return layout;
}

}  // namespace

Handle OpenHandle(const Stream& stream) {
  const size_t version = TREADLE_CUDNN(cudnnGetVersion)();
  Require<Error>(version >= 91500, "cudnn is set, but cuDNN is {}.{}; expected 9.15 or later",
                 version / 10000, version / 100 % 100);
  cudnnHandle_t created = nullptr;
  CheckCudnn(TREADLE_CUDNN(cudnnCreate)(&created));
  Handle handle(created, TREADLE_CUDNN(cudnnDestroy));
  CheckCudnn(TREADLE_CUDNN(cudnnSetStream)(created, stream.handle()));
  return handle;
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t created = nullptr;
  CheckCudnn(TREADLE_CUDNN(cudnnBackendCreateDescriptor)(type, &created));
  owned_.reset(created, TREADLE_CUDNN(cudnnBackendDestroyDescriptor));
}

Descriptor& Descriptor::Set(Name name, const Descriptor& other) {
  parts_.push_back(other);
  return Set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
}

Descriptor& Descriptor::SetMany(Name name, cudnnBackendAttributeType_t type, size_t count,
                                const void* values) {
  CheckCudnn(TREADLE_CUDNN(cudnnBackendSetAttribute)(get(), name, type, static_cast<int64_t>(count),
                                                     values));
  return *this;
}

Descriptor& Descriptor::Finish() {
  CheckCudnn(TREADLE_CUDNN(cudnnBackendFinalize)(get()));
  return *this;
}

Layout Layout::Transposed() const {
  Layout swapped = WithStrides(*this);
  std::swap(swapped.shape[2], swapped.shape[3]);
  std::swap(swapped.strides[2], swapped.strides[3]);
  return swapped;
}

Node Graph::Add(Layout layout, Place place) {
  layout = WithStrides(layout);
  const int64_t alignment = place == Place::kHost ? alignof(float) : 16;
  if (place != Place::kNowhere) arguments_.push_back(nodes_ + 1);
  return {layout,
          Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
              .Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, ++nodes_)
              .Set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, layout.type)
              .SetMany(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4, &layout.shape)
              .SetMany(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4, &layout.strides)
              .Set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment)
              .Set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, place == Place::kNowhere)
              .Set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, place == Place::kHost)
              .Finish()};
}

Node Graph::Pointwise(cudnnPointwiseMode_t mode, const std::vector<Node>& inputs, const Node& out,
                      int64_t axis) {
  const cudnnDataType_t type = out.layout.type;
  Descriptor rule(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  rule.Set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .Set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE,
           type == CUDNN_DATA_BFLOAT16 ? CUDNN_DATA_FLOAT : type);
  if (axis >= 0) rule.Set(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, axis);
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.Set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, rule.Finish())
      .Set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, out.descriptor);
  constexpr std::array kInputs = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                  CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                  CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  for (size_t i = 0; i < inputs.size(); ++i) operation.Set(kInputs.at(i), inputs[i].descriptor);
  Add(operation.Finish());
  return out;
}

Node Graph::Multiply(const Node& a, const Node& b, const Node& out,
                     std::array<const Node*, 3> lengths) {
  Descriptor rule(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
  rule.Set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  Descriptor operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
  operation.Set(CUDNN_ATTR_OPERATION_MATMUL_DESC, rule.Finish())
      .Set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor)
      .Set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor)
      .Set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, out.descriptor);
  constexpr std::array kLengths = {CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC,
                                   CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC,
                                   CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC};
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] != nullptr) operation.Set(kLengths[i], lengths[i]->descriptor);
  }
  Add(operation.Finish());
  return out;
}

Node Graph::Sum(const Node& x, const Node& out) {
  Descriptor rule(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
  rule.Set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE,
           CUDNN_REDUCE_TENSOR_ADD)
      .Set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  Add(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
          .Set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, rule.Finish())
          .Set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor)
          .Set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, out.descriptor)
          .Finish());
  return out;
}

Node Graph::Reshape(const Node& x, const Node& out) {
  Add(Descriptor(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
          .Set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor)
          .Set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, out.descriptor)
          .Finish());
  return out;
}

void Graph::Compile(const Handle& handle) {
  constexpr int kMostOffers = 16;
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle.get())
      .SetMany(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations_.size(),
               Addresses(operations_).data());
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.Set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph.Finish())
      .Set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A)
      .Finish();
  std::vector<Descriptor> offers;
  while (offers.size() < kMostOffers) offers.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  const int64_t count = Get(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                            CUDNN_TYPE_BACKEND_DESCRIPTOR, kMostOffers, Addresses(offers).data());
  for (int64_t i = 0; i < count; ++i) {
    Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle.get())
        .Set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, offers[i]);
    if (TREADLE_CUDNN(cudnnBackendFinalize)(plan.get()) != CUDNN_STATUS_SUCCESS) continue;
    Get(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspace_bytes_);
    plan_ = std::make_unique<Descriptor>(plan);
    return;
  }
  Fail<Error>("cudnn is set, but cuDNN has no kernel for this attention: {}", LastProblem());
}

void Graph::Run(const Stream& stream, const Handle& handle,
                std::span<const void* const> addresses) const {
  const std::shared_ptr<void> workspace = stream.Workspace(workspace_bytes_);
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.SetMany(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses.size(),
               addresses.data())
      .SetMany(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, arguments_.size(),
               arguments_.data())
      .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace.get())
      .Finish();
  CheckCudnn(TREADLE_CUDNN(cudnnBackendExecute)(handle.get(), plan_->get(), pack.get()));
}

}  // namespace treadle::cuda::cudnn
