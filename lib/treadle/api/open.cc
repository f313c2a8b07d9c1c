#include "treadle/api/open.h"

#include <dlfcn.h>

#include <filesystem>

#include "treadle/backend/plugin.h"
#include "treadle/base/check.h"
#include "treadle/base/library_path.h"
#include "treadle/base/text.h"
#include "treadle/cpu/cpu_backend.h"

namespace treadle {
namespace {

struct Cuda {
  const Plugin* plugin = nullptr;
  CudaStatus status;
};

const Plugin* LoadPlugin() {
  const std::filesystem::path path = BesideLibrary("libtreadle_cuda.so");
  Require<Error>(std::filesystem::exists(path),
                 "the CUDA plug-in is missing ({}); build treadle where nvcc is installed",
                 path.string());
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "TreadlePlugin") : nullptr;
  if (entry == nullptr) Fail<Error>("the CUDA plug-in cannot be loaded: {}", dlerror());
  const Plugin* plugin = reinterpret_cast<decltype(&TreadlePlugin)>(entry)();
  Require<Error>(Version() == plugin->version,
                 "the CUDA plug-in is version {}, but the library is {}", plugin->version,
                 Version());
  return plugin;
}

const Cuda& TheCuda() {
  static const Cuda kCuda = [] {
    Cuda cuda;
    try {
      cuda.plugin = LoadPlugin();
      cuda.status.devices = cuda.plugin->count_devices();
    } catch (const Error& error) {
      cuda.status.problem = error.what();
    }
    return cuda;
  }();
  return kCuda;
}

}  // namespace

std::string_view Version() { return TREADLE_VERSION; }

CudaStatus ProbeCuda() { return TheCuda().status; }

std::unique_ptr<Backend> OpenBackend(const BackendOptions& options) {
  if (options.device.type == DeviceType::kCpu) return OpenCpuBackend(options);
  const auto& [plugin, status] = TheCuda();
  Require<Error>(status.devices > 0, "CUDA is unavailable: {}", status.problem);
  Require<Error>(options.device.index >= 0 && options.device.index < status.devices,
                 "there is no device cuda:{}; this machine has {}", options.device.index,
                 status.devices);
  return plugin->open(options);
}

Device FindDevice(std::string_view name) {
  if (name == "cpu" || (name == "auto" && ProbeCuda().devices == 0)) return {};
  if (name == "cuda" || name == "auto") return {DeviceType::kCuda};
  const auto index = name.starts_with("cuda:") ? ParseNumber<int>(name.substr(5)) : std::nullopt;
  if (!index || *index < 0) {
    Fail<OptionError>("device is '{}'; expected auto, cpu, cuda or cuda:N", name);
  }
  return {DeviceType::kCuda, *index};
}

DType FindFloatType(std::string_view name) {
  using enum DType;
  for (const auto& [dtype, brief] :
       {std::pair{kFloat32, "fp32"}, {kFloat64, "fp64"}, {kFloat16, "fp16"}, {kBFloat16, "bf16"}}) {
    if (name == brief || name == NameOf(dtype)) return dtype;
  }
  Fail<OptionError>("dtype is '{}'; expected one of fp32|fp64|fp16|bf16", name);
}

}  // namespace treadle
