// One call's batch, checked and laid out for the kernels.
#pragma once

#include <optional>

#include "treadle/backend/loss_kernels.h"
#include "treadle/loss/loss.h"
#include "treadle/loss/schema_reads.h"

namespace treadle {

class Job {
 public:
  /// Checks shapes, dtypes and devices. It queues no work. The arguments must outlive the job.
  Job(const Loss& loss, Backend& backend, const Model& model, const Transcripts& transcripts);

  /// Checks lengths, labels and band, and fills the tables of cells(). `records` has the shape and
  /// dtype of `shapes().saved`.
  void Plan(void* records);

  const Loss& loss() const { return loss_; }
  Backend& backend() const { return backend_; }
  LossKernels& kernels() const { return backend_.loss(); }
  const Transcripts& transcripts() const { return transcripts_; }
  const Cells& cells() const { return plan_.cells; }
  const RowRules& rules() const { return rules_; }
  LossShapes shapes() const;
  size_t scratch_budget() const;
  double skip_share() const { return SkipShare(loss_.options(), dtype_, is_joint_); }

  /// What the caller's own schemas read, if there are any.
  const std::optional<SchemaReads>& schema_reads() const { return schema_reads_; }
  /// Whether the lattices are built arc by arc.
  bool is_explicit() const { return schema_reads_ || loss_.options().build == Build::kCompose; }

  /// Throws unless `view` is on the backend's device with this shape and dtype.
  void CheckTensor(std::string_view name, const TensorView& view, const Shape& shape,
                   DType dtype) const;

  /// Likewise for an output that must be row-major, and for a gradient of `logits` with any
  /// strides.
  void CheckDense(std::string_view name, const TensorView& view, const Shape& shape,
                  DType dtype) const;
  void CheckGradient(const TensorView& gradient, const TensorView& logits) const;

 private:
  // The extents of a model's output. -1 is one that the model does not fix.
  struct Extents {
    int64_t batch = -1;
    int64_t frames = -1;
    int64_t positions = -1;
    int64_t band_width = -1;
  };

  // job_checks.cc has these three and the Check functions.
  Extents Measure(const Logits& logits);
  Extents Measure(const Joint& joint);
  Extents Measure(const Additive& additive);
  void SetRules(int64_t outputs);
  void SetCells(const Extents& extents);
  void CheckFloat(std::string_view name, const TensorView& view) const;
  void CheckIndices(std::string_view name, const TensorView& view, const Shape& shape) const;
  static int Checked(std::string_view what, int64_t extent);
  void AllocateTables();

  const Loss& loss_;
  Backend& backend_;
  const Transcripts& transcripts_;
  DType dtype_ = DType::kFloat32;
  bool is_joint_ = false;
  RowRules rules_;
  PlanArgs plan_;
  std::optional<SchemaReads> schema_reads_;
  std::shared_ptr<void> tables_;
};

/// Plans the job, and fills `records` with the model's scores. It makes them if they are left out.
Tensor Score(Job& job, const Model& model, const TensorView& records = {});

/// `count` entries of a table on the device. It waits.
template <class T>
std::vector<T> Fetch(Backend& backend, const T* table, int64_t count) {
  std::vector<T> host(count);
  backend.Download(host.data(), table, count * sizeof(T));
  return host;
}

/// The rows of `view`, which is `logits.values` or a tensor of that shape.
Rows RowsOf(const Logits& logits, const TensorView& view);

}  // namespace treadle
