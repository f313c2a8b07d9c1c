// The command's conventions, and `treadle loss`, `info` and `bench`.
#include "tests/support/command.h"

#include <gtest/gtest.h>

#include <cmath>

#include "tests/support/backends.h"
#include "tools/common/device_check.h"
#include "tools/common/floor.h"
#include "treadle/api/open.h"
#include "treadle/backend/host_memory.h"
#include "treadle/base/check.h"
#include "treadle/base/text.h"
#include "treadle/io/tensor_file.h"

namespace treadle::testing {
namespace {

// Of the utterance in tests/data/tensors.
constexpr double kLossWithBlankFirst = 7.050641;
constexpr double kLossWithBlankLast = 6.615928;

class CommandTest : public ::testing::Test {
 protected:
  void SetUp() override { Succeed("cp \"$DATA\"/tensors/*.{npy,npz,safetensors} ."); }

  std::string Succeed(std::string_view script) const {
    const Finished outcome = folder().Run(script);
    EXPECT_EQ(outcome.status, 0) << script << "\n" << outcome.err;
    return outcome.out;
  }

  void ExpectFailure(std::string_view script, int status, std::string_view cause) const {
    const Finished outcome = folder().Run(script);
    EXPECT_EQ(outcome.status, status) << script;
    EXPECT_EQ(outcome.out, "") << script;
    EXPECT_TRUE(Contains(outcome.err, cause)) << script << "\n" << outcome.err;
  }

  // The second column of what the script prints.
  std::vector<double> Losses(std::string_view script) const {
    const std::string out = Succeed(script);
    std::vector<double> losses;
    for (const std::string_view line : Lines(out)) {
      EXPECT_EQ(Split(line, "\t").at(0), std::to_string(losses.size()));
      losses.push_back(ParseNumber<double>(Split(line, "\t").at(1)).value());
    }
    return losses;
  }

  const TempFolder& folder() const { return folder_; }

 private:
  TempFolder folder_;
};

TEST_F(CommandTest, EveryCommandHasHelpWithAnExample) {
  const std::string names = Succeed("treadle --help | sed -n '/^Commands:/,/^$/s/^  //p'");
  ASSERT_GE(Lines(names).size(), 3);
  for (const std::string_view line : Lines(names)) {
    const std::string command = fmt::format("treadle {}", Split(line).front());
    const std::string help = Succeed(command + " --help");
    EXPECT_TRUE(Contains(help.substr(help.find("\nExample:\n")), command)) << help;
  }
}

TEST_F(CommandTest, MarginsRestrictWhenLabelsAreEmitted) {
  // The targets, 1 and 2, serve as the reference frames too.
  const std::string batch = " batch.safetensors --blank 0 --alignment targets.npy --margins ";
  EXPECT_NEAR(Losses("treadle loss" + batch + "2,2").at(0), kLossWithBlankFirst, 1e-5);
  EXPECT_EQ(Succeed("treadle align" + batch + "0,0 | cut -f4"), "1\n2\n");
  ExpectFailure("treadle loss" + batch + "1", 2, "two numbers");
}

TEST_F(CommandTest, ScoresABatchFromEveryKindOfSource) {
  for (const char* script :
       {"treadle loss stored.npz --blank 0", "treadle loss --blank=0 deflated.npz",
        "cat batch.safetensors | treadle loss - --blank 0", "treadle loss - --blank 0 <stored.npz",
        "treadle loss <(cat deflated.npz) --blank 0",
        "cp stored.npz ./'-é 1'; treadle loss --blank 0 -- '-é 1'",
        "treadle loss batch.safetensors --logits logits.npy --blank 0",
        "treadle loss --logits logits.npy --targets targets.npy --logit_lengths logit_lengths.npy "
        "--target-lengths=target_lengths.npy --blank 0"}) {
    EXPECT_NEAR(Losses(script).at(0), kLossWithBlankFirst, 1e-5) << script;
  }
  EXPECT_NEAR(Losses("treadle loss stored.npz --blank -1").at(0), kLossWithBlankLast, 1e-5);
}

TEST_F(CommandTest, TakesNegativeValuesAndTemplates) {
  const std::string loss = "treadle loss stored.npz --blank 0 ";
  EXPECT_NEAR(Losses(loss + "--topology star --skip_frame_penalty -inf").at(0), kLossWithBlankFirst,
              1e-5);
  EXPECT_LT(Losses(loss + "--topology star --skip-frame-penalty -.5").at(0), kLossWithBlankFirst);
  folder().Write("bad.txt", "\nnonsense\n");
  ExpectFailure(loss + "--topology-file bad.txt", 1, "bad.txt: line 2");
}

TEST_F(CommandTest, BadUsageIsExitCodeTwo) {
  ExpectFailure("treadle", 2, "Commands:");
  ExpectFailure("treadle los", 2, "no command 'los'");
  ExpectFailure("treadle loss --blank 0", 2, "a batch file");
  for (const auto& [flags, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {"", "blank is required"},
           {"--bla 0", "'--bla'"},
           {"--blank", "missing"},
           {"--blank=", "blank has ''"},
           {"--blank --hat", "needs a value"},
           {"--blank 0 --blank 1", "given twice"},
           {"--blank 0 more.npz", "unexpected argument 'more.npz'"},
           {"--blank 0 --sigma 1", "does not use sigma"},
           {"--blank 0 --activation relu", "--activation is of no use"},
           {"--blank 0 --device tpu", "'tpu'"},
           {"--blank 0 --grad out.pt", ".safetensors or .npz"},
           {"--blank 0 --grad ./stored.npz", "would overwrite the input"}}) {
    ExpectFailure(fmt::format("treadle loss stored.npz {}", flags), 2, cause);
  }
}

TEST_F(CommandTest, BadInputIsExitCodeOneAndLosesNothing) {
  folder().Write("out.npz", "earlier");
  const auto before = folder().List();
  ExpectFailure("treadle loss absent.npz --blank 0 --grad out.npz", 1, "absent.npz: No such file");
  ExpectFailure("treadle loss types.npz --blank 0 --grad out.npz", 1, "no tensor 'logit_lengths'");
  ExpectFailure("treadle loss stored.npz --blank 1 --grad out.npz", 1, "utterance 0");
  ExpectFailure("treadle loss stored.npz --blank 0 --device cuda:99", 1, "cuda");
  // ThreadSanitizer's own temporary file would pass the limit.
  ExpectFailure("ulimit -f 4; TMPDIR=none treadle bench --workload tiny --save out.npz", 1,
                "File too large");
  EXPECT_EQ(folder().Read("out.npz"), "earlier");
  EXPECT_EQ(folder().List(), before);
}

TEST_F(CommandTest, AStoppedCommandLeavesNoFile) {
  Succeed("mkfifo in");
  const auto before = folder().List();
  // Opening the pipe returns once the command reads it, which is after it has opened its output.
  ExpectFailure("treadle loss in --blank 0 --grad g.npz & exec 3>in; kill $!; wait $!", 143, "");
  EXPECT_EQ(folder().List(), before);
}

TEST_F(CommandTest, ReportsAFullDiskAndAClosedPipe) {
  ExpectFailure("treadle loss stored.npz --blank 0 >/dev/full", 1, "No space left");
  ExpectFailure("treadle bench --workload tiny --save - | true", 1, "Broken pipe");
}

TEST_F(CommandTest, WritesTheGradientToFilesAndPipes) {
  Succeed(
      "for out in g.npz g.safetensors; do treadle loss stored.npz --blank 0 --grad $out; done\n"
      "treadle loss stored.npz --blank 0 --grad - | cat >piped\n"
      "treadle loss stored.npz --blank 0 --grad /dev/stdout >redirected\n"
      "mkfifo fifo.npz; cat fifo.npz >drained & treadle loss stored.npz --blank 0 --grad fifo.npz\n"
      "wait; test -p fifo.npz");
  const std::array expected = {-0.369812, -0.474699, 0.421848, 0.094127, 0.328536};
  for (const char* name : {"g.npz", "g.safetensors", "piped", "redirected", "drained"}) {
    const Tensor gradient = TensorFile(folder().Path(name)).Read("logits");
    ASSERT_EQ(gradient.shape, Shape({1, 3, 3, 5})) << name;
    for (int v = 0; v < 5; ++v) EXPECT_NEAR(gradient.as<float>()[v], expected[v], 1e-5) << name;
  }
}

TEST_F(CommandTest, GivesTheLibrarysResultsForAJoint) {
  Succeed("treadle bench --workload tiny --joint --frames 9 --labels 3 --batch 2 --save j.npz");
  ExpectFailure("treadle loss j.npz --blank -1", 2, "--activation is required");
  const std::vector<double> losses =
      Losses("treadle loss j.npz --blank -1 --activation tanh --device cpu --grad g.npz");

  const TensorFile in(folder().Path("j.npz"));
  std::map<std::string, Tensor> t;
  for (const std::string& name : in.names()) t[name] = in.Read(name);
  const auto cpu = OpenBackend();
  const LossResult result =
      Loss({.blank = -1})
          .Evaluate(*cpu,
                    Joint{t["encoder"], t["predictor"], t["weight"], t["bias"], Activation::kTanh},
                    {t["targets"], t["logit_lengths"], t["target_lengths"]}, {.gradients = true});
  EXPECT_EQ(std::vector<float>(losses.begin(), losses.end()), ToVector<float>(*cpu, result.losses));
  const TensorFile out(folder().Path("g.npz"));
  EXPECT_EQ(out.names(), std::vector<std::string>({"bias", "encoder", "predictor", "weight"}));
  EXPECT_EQ(ToVector<float>(*cpu, out.Read("predictor")),
            ToVector<float>(*cpu, result.predictor_gradient));
}

TEST_F(CommandTest, InfoNamesTheDevices) {
  const std::string info = Succeed("treadle info --check");
  EXPECT_TRUE(Contains(info, fmt::format("treadle {}\ncpu: ", Version()))) << info;
  EXPECT_TRUE(Contains(info, ProbeCuda().devices > 0 ? "agrees" : "cuda: unavailable: ")) << info;
}

TEST_F(CommandTest, BenchReportsEachTopologyAndTheGradientsMemory) {
  folder().Write("shapes.txt", "\xEF\xBB\xBF# T U\r\n999 999\r\n\r\n64\t15\r\n20, 3\r\n");
  const std::string bench = "treadle bench --shapes shapes.txt --vocab-size 512 --repeats 1 ";
  const std::string table = Succeed(bench + "--skip 1 --batch 2 --sweep");
  EXPECT_TRUE(Contains(table, "B=2 T<=64 U<=15 V=512")) << table;
  const auto lines = Lines(table);
  ASSERT_EQ(lines.size(), 5 + 10) << table;
  EXPECT_EQ(Split(lines[5]).front(), "rnnt");
  EXPECT_NEAR(ParseNumber<double>(Split(lines[5]).at(4)).value(), 4.1, 0.11) << table;
  ExpectFailure(bench + "--batch 4", 1, "has 3 shapes");
  ExpectFailure("echo '5 x' | treadle bench --shapes -", 1, "line 1");
#ifndef TREADLE_SANITIZED  // A sanitizer's allocator aborts in place of refusing.
  ExpectFailure("treadle bench --device cpu --frames 1000000 --labels 1000", 1, "out of memory");
#endif
}

TEST(WorkloadTest, PeakedPosteriorsKeepFewRowsAndHaveASmallLoss) {
  const auto cpu = OpenBackend();
  const Loss loss({.blank = 3});
  for (const int hidden : {0, 256}) {
    tools::Recipe recipe = {.lengths = {{60, 15}}, .tokens = 50, .hidden = hidden};
    const auto measure = [&] {
      const tools::Batch batch = tools::MakeBatch(*cpu, loss, recipe);
      const Tensor losses = loss.Evaluate(*cpu, batch.model, batch.transcripts).losses;
      return std::pair(*losses.as<float>(), tools::CountRows(*cpu, loss, recipe, batch));
    };
    const auto [flat_loss, flat] = measure();
    recipe.peaked = true;
    const auto [peaked_loss, peaked] = measure();
    EXPECT_EQ(flat.valid, 60 * 16);
    EXPECT_GE(peaked.kept, 60 + 15);
    EXPECT_LT(peaked.kept, flat.kept / 2);
    EXPECT_LT(peaked_loss, flat_loss / 10);
  }
}

class DeviceCheckTest : public BackendTest {};

TEST_P(DeviceCheckTest, AgreesWithTheCpu) {
  for (const auto& [name, run] : tools::DeviceChecks()) EXPECT_EQ(run(backend()), "") << name;
}

TREADLE_ON_EVERY_BACKEND(DeviceCheckTest);

// The CPU, but its copies turn the first number of each tensor into NaN.
class FaultyBackend final : public Backend {
 public:
  FaultyBackend() : Backend({}) {}
  std::string Description() const override { return "faulty"; }
  void Zero(void* data, size_t bytes) override { cpu_->Zero(data, bytes); }
  void Upload(void* to, const void* from, size_t bytes) override { cpu_->Upload(to, from, bytes); }
  void Download(void* to, const void* from, size_t bytes) override { Upload(to, from, bytes); }
  void Copy(const TensorView& to, const TensorView& from) override {
    cpu_->Copy(to, from);
    if (to.dtype == DType::kFloat32) *to.as<float>() = NAN;
  }
  void Gemm(const TensorView& a, const TensorView& b, const TensorView& c,
            const GemmOptions& options) override {
    cpu_->Gemm(a, b, c, options);
  }
  void RaisePending() override {}
  void Synchronize() override {}
  LossKernels& loss() override { return cpu_->loss(); }
  NnKernels& nn() override { return cpu_->nn(); }

 private:
  std::shared_ptr<Allocator> DefaultAllocator() override { return HostAllocator(); }

  std::unique_ptr<Backend> cpu_ = OpenBackend();
};

TEST(FaultyDeviceTest, FailsTheCheck) {
  FaultyBackend faulty;
  EXPECT_TRUE(Contains(tools::DeviceChecks().front().run(faulty), "on the CPU"));
}

}  // namespace
}  // namespace treadle::testing
