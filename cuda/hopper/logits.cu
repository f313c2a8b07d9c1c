// One block per multiprocessor works through tiles of rows, with three warpgroups. Two multiply, 64
// rows each, and reduce each tile of logits in their registers. The third makes the hidden rows,
// which stay in shared memory while all of the weight passes through a ring of stages.
//
// The hidden slabs are a ring too. So the next tile's hidden rows are made slab by slab, as the
// last products of the present tile finish with them.
#include "cuda/hopper/logits.cuh"

#include "cuda/hopper/reduce.cuh"
#include "cuda/hopper/ring.cuh"
#include "cuda/launch.cuh"

namespace treadle::cuda::hopper {
namespace {

constexpr int kGroupThreads = 128;
constexpr int kMultiplyingWarps = 8;
constexpr int kHiddenSlab = kTileRows * kSlabVectors;  // In vectors.
constexpr int kWeightSlab = kTileOutputs * kSlabVectors;
constexpr int kAlignment = 1024;  // The swizzle is a function of the address.
constexpr int kBarrierBytes = 1024;

size_t SharedBytes(int slabs, int stages) {
  return (size_t{1} * slabs * kHiddenSlab + stages * kWeightSlab) * sizeof(uint4) + kAlignment +
         kBarrierBytes;
}

__device__ int FirstRowOf(int tile) { return (tile * gridDim.x + blockIdx.x) * kTileRows; }

// The block's tiles that are not all padding. Under graph capture many may be.
__device__ int CountTiles(const LogitArgs& args) {
  const int most = CeilDiv<int>(args.pitch / kTileRows - blockIdx.x, gridDim.x);
  return FirstWhere(most, [&](int tile) { return args.rows[FirstRowOf(tile)].encoder < 0; });
}

// Keeps the stages filled. This is a side job of the first multiplying thread, because a warp of
// its own would leave the others too few registers.
struct WeightCopier {
  Ring stages;
  int rounds;  // Of the whole weight, that are still to be copied. For other threads, 0.
  int slab = 0;

  __device__ void CopyNext(const LogitArgs& args) {
    if (rounds == 0) return;
    stages.WaitFree();
    ptx::ArriveAndCopy(stages.full(stages.index), stages.buffers + stages.index * kWeightSlab,
                       args.weight + int64_t{slab} * kWeightSlab, kWeightSlab * sizeof(uint4));
    stages.Advance();
    if (++slab < args.output_tiles * args.slabs) return;
    slab = 0;
    --rounds;
  }
};

template <class T>
__device__ void MakeHidden(const LogitArgs& args, int tiles, Ring slabs) {
  constexpr int kRows = kHiddenSlab / kGroupThreads;  // Each thread's.
  const HiddenInputs& inputs = args.inputs;
  const int vector = threadIdx.x % kSlabVectors;
  const int top = threadIdx.x % kGroupThreads / kSlabVectors;
  const int vectors = inputs.size / Vector<T>::kSize;
#pragma unroll 1
  for (int turn = 0; turn < tiles; ++turn) {
    const int first_row = FirstRowOf(turn);
    HiddenRow rows[kRows];
    uint4 encoder[kRows];
    uint4 predictor[kRows];
    // Padding rows and units read what is nearest.
    const auto load = [&](int i, int slab) {
      const int at = Smaller(slab * kSlabVectors + vector, vectors - 1);
      encoder[i] = static_cast<const uint4*>(
          inputs.encoder)[int64_t{Larger(rows[i].encoder, 0)} * vectors + at];
      predictor[i] = static_cast<const uint4*>(
          inputs.predictor)[int64_t{Larger(rows[i].predictor, 0)} * vectors + at];
    };
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      rows[i] = args.rows[first_row + top + i * (kTileRows / kRows)];
      load(i, 0);
    }
#pragma unroll 1
    for (int slab = 0; slab < args.slabs; ++slab, slabs.Advance()) {
      const int unit = (slab * kSlabVectors + vector) * Vector<T>::kSize;
      uint4 hidden[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const Vector<T> sum = Vector<T>::Unpack(encoder[i]) + Vector<T>::Unpack(predictor[i]);
        load(i, slab + 1);  // It is in flight for as long as a slab takes.
        hidden[i] = HiddenVector(inputs, rows[i].seed, unit, sum).Pack();
      }
      slabs.WaitFree();
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        slabs.buffers[slab * kHiddenSlab + SlabPlace(top + i * (kTileRows / kRows), vector)] =
            unit < inputs.size ? hidden[i] : uint4{};
      }
      ptx::FenceAsyncProxy();
      ptx::Arrive(slabs.full(slab));
    }
  }
}

// A slab as an operand: its address, eight rows every 512 bytes, and the 64-byte swizzle.
__device__ uint64_t Descriptor(const uint4* slab) {
  constexpr uint64_t kLayout = uint64_t{2} << 62 | uint64_t{512 / 16} << 32 | 1 << 16;
  return kLayout | (ptx::SharedAddress(slab) & 0x3FFFF) / 16;
}

// One tile of logits, without the bias. The hidden slabs are set free if it is the `last`.
template <class T>
__device__ void Multiply(const LogitArgs& args, Ring& slabs, Ring& stages, WeightCopier& copier,
                         int group, bool last, float (&sums)[128]) {
  const auto release_previous = [&] {
    if (Lane() == 0) {
      ptx::Arrive(stages.free(stages.previous()));
      if (last) ptx::Arrive(slabs.free(slabs.previous()));
      copier.CopyNext(args);
    }
    __syncwarp();
  };
  const uint32_t lap = slabs.lap;
#pragma unroll 1
  for (int slab = 0; slab < slabs.count; ++slab, slabs.Advance(), stages.Advance()) {
    slabs.WaitFull();
    stages.WaitFull();
    __syncwarp();
    const uint64_t a = Descriptor(slabs.buffers + slab * kHiddenSlab + group * (kHiddenSlab / 2));
    const uint64_t b = Descriptor(stages.buffers + stages.index * kWeightSlab);
    ptx::BeginProducts();
    ptx::StartProduct<T>(sums, a, b, slab > 0);
    ptx::StartProduct<T>(sums, a + 2, b + 2, true);  // Two vectors on.
    ptx::CommitProducts();
    ptx::WaitForEarlierProducts();
    if (slab > 0) release_previous();
  }
  ptx::WaitForProducts(sums);
  release_previous();
  if (!last) slabs.lap = lap;
}

template <class T, bool kSplit>
__device__ void MultiplyAndReduce(const LogitArgs& args, int tiles, Ring slabs, Ring stages,
                                  int group) {
  WeightCopier copier{stages, threadIdx.x == 0 ? tiles : 0};
  for (int stage = 0; stage < stages.count; ++stage) copier.CopyNext(args);
#pragma unroll 1
  for (int turn = 0; turn < tiles; ++turn) {
    const int first_row = FirstRowOf(turn);
    // A lane has two rows, eight apart, and shares each with three other lanes.
    const int row = first_row + threadIdx.x / kWarp * 16 + Lane() / 4;
    const int32_t* units = args.units + Lane() % 4 * args.pitch + row;
    const int held[] = {units[0], units[8]};
    RunningSummary<float, kSplit> summaries[] = {
        {args.rules, __shfl_sync(kAllLanes, held[0], 0, 4)},
        {args.rules, __shfl_sync(kAllLanes, held[1], 0, 4)}};
#pragma unroll 1
    for (int tile = 0; tile < args.output_tiles; ++tile) {
      // The warp holds the tile's bias between its lanes, so that no load follows the products.
      const uint4 bias = args.bias[tile * kWarp + Lane()];
      float sums[128] = {};
      Multiply<T>(args, slabs, stages, copier, group, tile == args.output_tiles - 1, sums);
      uint32_t pairs[2][32];
      AddBiasAndRound<T>(sums, bias, pairs);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Pick<T>(args, row + 8 * half, held[half], tile * kTileOutputs, pairs[half]);
        Summarize<T>(args, tile * kTileOutputs, pairs[half], summaries[half]);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const RowSummary<float> summary = summaries[half].Finish(4);
      if (Lane() % 4 == 0) args.summaries[row + 8 * half] = summary;
    }
  }
}

template <class T, bool kSplit>
__global__ void __launch_bounds__(3 * kGroupThreads, 1)
    LogitKernel(const __grid_constant__ LogitArgs args, int stage_count) {
  uint4* shared = Shared<uint4>();
  shared += (0 - ptx::SharedAddress(shared)) % kAlignment / sizeof(uint4);
  uint4* weights = shared + args.slabs * kHiddenSlab;
  auto* barriers = reinterpret_cast<uint64_t*>(weights + stage_count * kWeightSlab);
  const Ring slabs{shared, barriers, args.slabs};
  const Ring stages{weights, barriers + 2 * args.slabs, stage_count};
  if (threadIdx.x == 0) {
    slabs.Init(kGroupThreads, kMultiplyingWarps);
    stages.Init(1, kMultiplyingWarps);
    ptx::FenceAsyncProxy();
  }
  __syncthreads();
  // The shuffles show the compiler that a warp's lanes agree.
  const int group = __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kGroupThreads), 0);
  const int tiles = __shfl_sync(kAllLanes, CountTiles(args), 0);
  if (group < 2) {
    ptx::GrowRegisters<184>();  // Each thread starts with 168.
    MultiplyAndReduce<T, kSplit>(args, tiles, slabs, stages, group);
  } else {
    ptx::ShrinkRegisters<136>();
    MakeHidden<T>(args, tiles, slabs);
  }
}

}  // namespace

bool Fits(const Gpu& gpu, int slabs) { return SharedBytes(slabs, 3) <= gpu.shared_bytes; }

void ReduceLogits(const Stream& stream, const LogitArgs& args) {
  int stages = 6;
  while (SharedBytes(args.slabs, stages) > stream.gpu().shared_bytes) --stages;
  const bool split = args.rules.split();
  auto* kernel = split ? LogitKernel<BFloat16, true> : LogitKernel<BFloat16, false>;
  if (args.inputs.dtype == DType::kFloat16) {
    kernel = split ? LogitKernel<Float16, true> : LogitKernel<Float16, false>;
  }
  const unsigned blocks = std::min<int64_t>(args.pitch / kTileRows, stream.gpu().multiprocessors);
  Launch(stream, kernel, {blocks, 3 * kGroupThreads, SharedBytes(args.slabs, stages)}, args,
         stages);
}

}  // namespace treadle::cuda::hopper
