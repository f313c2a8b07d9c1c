#include "tools/common/floor.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>

#include "treadle/backend/joint_kernels.h"
#include "treadle/backend/loss_kernels.h"
#include "treadle/base/parallel.h"
#include "treadle/kernels/skipping.h"

// The clone is chosen as the program loads, before ThreadSanitizer can run instrumented code.
#if defined(__x86_64__) && !defined(TREADLE_SANITIZED)
#define TREADLE_WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define TREADLE_WIDEST_VECTORS
#endif

namespace treadle::tools {
namespace {

constexpr int64_t kChunk = int64_t{2} << 20;

// `occupancies` is one utterance's, on the host.
int64_t CountKept(const Topology& topology, const TensorView& occupancies, double share) {
  const int64_t steps = std::ssize(topology.steps);
  std::vector<float> masses(occupancies.elements() / steps);
  std::array<uint32_t, kMassBins> counts{};
  const float* occupancy = occupancies.as<float>();
  for (float& mass : masses) {
    for (const Step& step : topology.steps) {
      mass += step.reads.empty() ? 0 : *occupancy;
      ++occupancy;
    }
    ++counts[MassBin(mass)];
  }
  const float cutoff = CutoffFor(counts.data(), share);
  return std::count_if(masses.begin(), masses.end(),
                       [cutoff](float mass) { return Keeps(mass, cutoff); });
}

TREADLE_WIDEST_VECTORS uint64_t Fold(const uint64_t* words, int64_t count) {
  uint64_t folded = 0;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) folded ^= words[i];
  return folded;
}

void ReadOnHost(const char* data, int64_t bytes) {
  static std::atomic<uint64_t> sink;  // Keeps the compiler from dropping the loop.
  ParallelRanges(bytes, kChunk, [=](int64_t begin, int64_t end) {
    sink ^= Fold(reinterpret_cast<const uint64_t*>(data + begin),
                 (end - begin) / int64_t{sizeof(uint64_t)});
  });
}

// Copies the first `kept` bytes, and fills the rest with zeros.
void WriteOnHost(Backend& backend, const TensorView& logits, int64_t kept) {
  const Tensor gradient = Empty(backend, logits.shape, logits.dtype);
  ParallelRanges(kept, kChunk, [&](int64_t begin, int64_t end) {
    std::memcpy(gradient.as<char>() + begin, logits.as<char>() + begin, end - begin);
  });
  backend.Zero(gradient.as<char>() + kept, gradient.bytes() - kept);
}

double LogitsFloor(Backend& backend, const TensorView& logits, const RowCounts& rows,
                   bool gradient) {
  const int64_t row_bytes = logits.shape[logits.rank() - 1] * SizeOf(logits.dtype);
  if (backend.device().type == DeviceType::kCpu) {
    return Seconds(backend, [&] {
      ReadOnHost(logits.as<char>(), rows.valid * row_bytes);
      if (gradient) WriteOnHost(backend, logits, rows.kept * row_bytes);
    });
  }
  // A GPU reads and writes at one rate, which a plain copy shows.
  const TensorView flat = logits.Reshaped({logits.elements()});
  const double copy =
      Seconds(backend, [&] { backend.Copy(Empty(backend, flat.shape, flat.dtype), flat); });
  const int64_t moved =
      rows.valid * row_bytes + (gradient ? rows.kept * row_bytes + logits.bytes() : 0);
  return copy * moved / (2.0 * logits.bytes());
}

// The least time per row over a few heights of the product. Its input is rows of the encoder,
// because zeros would let the hardware run faster.
double SecondsPerRow(Backend& backend, const Joint& joint) {
  const int64_t hidden = joint.weight.shape[1];
  const int64_t frames = joint.encoder.elements() / hidden;
  const TensorView encoder = joint.encoder.Reshaped({frames, hidden});
  const auto outputs = static_cast<int>(joint.weight.shape[0]);
  const JointTiling tiling =
      backend.loss().joint().Tiling(encoder.dtype, static_cast<int>(hidden), outputs);
  const DType dtype = tiling.product;
  const Tensor weight =
      CopyTo(backend, tiling.transpose_weight ? joint.weight.Transposed() : joint.weight, dtype);
  const TensorView operand = tiling.transpose_weight ? TensorView{weight} : weight.Transposed();
  const int64_t least = backend.device().type == DeviceType::kCpu ? 1 << 8 : 1 << 12;
  double best = INFINITY;
  for (int64_t rows = least; rows <= 16 * least; rows *= 4) {
    const Tensor input = Empty(backend, {rows, hidden}, dtype);
    for (int64_t row = 0; row < rows; row += frames) {
      const int64_t count = std::min(frames, rows - row);
      backend.Copy(input.Slice(0, row, row + count), encoder.Slice(0, 0, count));
    }
    const Tensor output = Empty(backend, {rows, operand.shape[1]}, dtype);
    const auto multiply = [&] { backend.Gemm(input, operand, output, {}); };
    multiply();
    const int64_t repeats = 32 * least / rows;
    const double seconds = Seconds(backend, [&] {
      for (int64_t repeat = 0; repeat < repeats; ++repeat) multiply();
    });
    best = std::min(best, seconds / (repeats * rows));
  }
  return best;
}

}  // namespace

double Seconds(Backend& backend, const std::function<void()>& work) {
  backend.Synchronize();
  const auto start = std::chrono::steady_clock::now();
  work();
  backend.Synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

RowCounts CountRows(Backend& backend, const Loss& loss, const Recipe& recipe, const Batch& batch) {
  const bool frame_rows = loss.topology().frame_rows;
  RowCounts rows;
  for (const auto [frames, labels] : recipe.lengths) {
    rows.valid += int64_t{frames} * (frame_rows ? 1 : labels + 1);
  }
  if (frame_rows) return {rows.valid, rows.valid};

  LossOptions options = loss.options();
  options.build = Build::kGrid;
  options.connect = false;
  const Tensor occupancies =
      Loss(options)
          .Evaluate(backend, batch.model, batch.transcripts, {.occupancies = true})
          .occupancies;
  for (int64_t b = 0; b < batch.size(); ++b) {
    const Tensor own = ToHost(backend, occupancies.Slice(0, b, b + 1), DType::kFloat32);
    rows.kept +=
        CountKept(loss.topology(), own, SkipShare(options, recipe.dtype, recipe.hidden > 0));
  }
  return rows;
}

double MeasureFloor(Backend& backend, const Model& model, const RowCounts& rows, bool gradient) {
  if (const auto* logits = std::get_if<Logits>(&model)) {
    return LogitsFloor(backend, logits->values, rows, gradient);
  }
  return SecondsPerRow(backend, std::get<Joint>(model)) *
         (rows.valid + (gradient ? 3 * rows.kept : 0));
}

}  // namespace treadle::tools
