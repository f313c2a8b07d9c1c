// A batch from tensor files.
#pragma once

#include <vector>

#include "tools/common/arguments.h"
#include "treadle/io/tensor_file.h"
#include "treadle/loss/loss.h"

namespace treadle::tools {

struct Batch {
  Model model;                  ///< On the backend's device.
  Transcripts transcripts;      ///< On the host, so that every fault in them is an error at once.
  std::vector<Tensor> storage;  ///< Keeps the views alive.
  std::vector<Graph> unit_schemas;  ///< Likewise for the spans in `transcripts`.
  std::vector<Graph> temporal_schemas;

  int64_t size() const { return transcripts.logit_lengths.shape[0]; }
};

/// One flag for each tensor's own .npy file, --activation, and the user's own schemas.
FlagGroup BatchFlags();

/// Whether an operand, --logits or --encoder was given.
bool HasBatch(const Arguments& arguments);

/// These throw OptionError if the file that the flag `output` names is `input`, or is an operand or
/// the value of a flag that names an input.
void RequireOtherFile(const Arguments& arguments, std::string_view output,
                      const std::string& input);
void RequireNoInput(const Arguments& arguments, std::string_view output);

/// Reads the batch file that is the first operand, if there is one. A tensor's own flag overrides
/// it. With the user's own schemas, `targets` and `target_lengths` may be missing.
Batch LoadBatch(const Arguments& arguments, Backend& backend);

/// The tensors that are defined, under their names in a batch file.
std::vector<NamedTensor> NameInputs(const Batch& batch);
std::vector<NamedTensor> NameGradients(const LossResult& result);

/// Writes tensors that are on the host or the backend's device, and commits the file.
void SaveTensors(OutputFile& file, TensorFormat format, Backend& backend,
                 std::vector<NamedTensor> tensors);

}  // namespace treadle::tools
