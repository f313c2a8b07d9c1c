// Choosing where to run.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "treadle/backend/backend.h"
#include "treadle/base/error.h"

namespace treadle {

TREADLE_API std::string_view Version();

/// Throws an Error that says whether the CUDA plug-in, the driver or the device is missing. It
/// never falls back to the CPU.
TREADLE_API std::unique_ptr<Backend> OpenBackend(const BackendOptions& options = {});

/// The device that "cpu", "cuda" or "cuda:N" names. "auto" is the first GPU if one can be used, and
/// otherwise the CPU.
TREADLE_API Device FindDevice(std::string_view name);

struct CudaStatus {
  int devices = 0;
  std::string problem;  ///< Why there are none.
};

TREADLE_API CudaStatus ProbeCuda();

/// A floating-point dtype, spelt as "bfloat16" or as "bf16". Throws OptionError.
TREADLE_API DType FindFloatType(std::string_view name);

}  // namespace treadle
