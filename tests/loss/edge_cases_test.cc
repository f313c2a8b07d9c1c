// Small inputs on which other transducer losses have failed, and requests that must be refused.
#include <algorithm>
#include <cmath>

#include "tests/support/backends.h"
#include "tests/support/losses.h"
#include "treadle/base/error.h"

namespace treadle::testing {
namespace {

constexpr double kRaggedLoss = 7.050641;

Batch Ragged(Shape shape = {}) { return MakeBatch({{3, {1, 2}}}, 5, RaggedLogit, shape); }

Batch Constant(const std::vector<Utterance>& utterances, int outputs, double logit = 0) {
  return MakeBatch(utterances, outputs, [logit](int, int, int) { return logit; });
}

Values First(const Values& values, int count) { return {values.begin(), values.begin() + count}; }

class EdgeCaseTest : public BackendTest {
 protected:
  // Checks the losses, and the gradient against the oracle's, from every build.
  void ExpectLosses(const std::string& words, const Batch& batch, const Values& losses,
                    const Layout& layout = {}) {
    for (const char* build : kBuilds) {
      SCOPED_TRACE(words + build);
      const LossOptions options = Options("blank=0 " + words + build);
      EXPECT_TRUE(Near(Compute(backend(), options, batch, layout).losses, losses, 1e-6, 3e-7));
      ExpectOracleAgrees(backend(), options, batch, layout);
    }
  }

  Values Losses(const TensorView& logits, const Transcripts& transcripts,
                const std::string& words = "") {
    const Loss loss(Options("blank=0 " + words));
    const LossResult result = loss.Evaluate(backend(), Logits{logits}, transcripts);
    backend().Synchronize();
    return ToVector<double>(backend(), result.losses);
  }

  Tensor Upload(const Batch& batch) {
    return Put(backend(), batch.logits, batch.shape, DType::kFloat32);
  }
};
TREADLE_ON_EVERY_BACKEND(EdgeCaseTest);

TEST_P(EdgeCaseTest, OffsetsPass2To31) {
  // The memory between the rows is never touched, so the host never has to provide it.
  constexpr int64_t kFar = int64_t{1} << 31;
  Random random(1);
  const Loss loss(Options("blank=0"));
  const Batch batch = RandomBatch(random, loss.options(), {2, 3, 2, 40, true}, DType::kFloat16);
  const Outcome expected = Expected(loss.options(), batch);
  Tensor logits = Empty(backend(), {kFar + 1024}, DType::kFloat16);
  logits.shape = batch.shape;
  for (const Shape& strides : {Shape{kFar, 120, 40, 1}, Shape{120, kFar / 2, 40, 1}}) {
    logits.strides = strides;
    backend().Copy(logits, Upload(batch));
    const LossResult result =
        loss.Evaluate(backend(), Logits{logits}, PlacedTranscripts(backend(), batch),
                      {.gradients = true, .in_place = true});
    EXPECT_TRUE(Near(ToVector<double>(backend(), result.losses), expected.losses, 2e-5));
    EXPECT_TRUE(Near(ToVector<double>(backend(), logits), expected.gradient, 1e-3));
  }
}

TEST_P(EdgeCaseTest, BroadcastLogits) {
  if (emulated()) GTEST_SKIP() << "too large to emulate";
  Tensor logits = Zeros(backend(), {4096}, DType::kFloat16);
  logits.shape = {1, 256, 64, 4096};
  logits.strides = {0, 0, 0, 1};
  EXPECT_NEAR(Losses(logits, PlacedTranscripts(backend(), ZeroBatch(256, 63, 2)))[0], 2497.956,
              2e-3);
}

TEST_P(EdgeCaseTest, LongTranscripts) {
  for (const auto& [labels, loss] : {std::pair{1023, 1119.1461}, std::pair{1024, 1120.2438}}) {
    for (const char* build : kBuilds) {
      const Batch batch = ZeroBatch(2, labels, 3);
      EXPECT_NEAR(Losses(Upload(batch), PlacedTranscripts(backend(), batch), build)[0], loss, 3e-4);
    }
  }
}

TEST_P(EdgeCaseTest, EmptyTranscriptsAndSingleFrames) {
  ExpectLosses("", ZeroBatch(3, 0, 5), {4.828314});
  ExpectLosses("", ZeroBatch(1, 0, 5), {1.609438});
  ExpectLosses("", Constant({{3, {}}, {2, {1, 2, 3, 4, 1}}, {1, {}}}, 5),
               {4.828314, 9.474306, 1.609438});
}

TEST_P(EdgeCaseTest, AnEmptyBatchHasNoLosses) {
  const Batch batch{.shape = {0, 3, 2, 5}};
  for (const char* build : kBuilds) {
    EXPECT_TRUE(Compute(backend(), Options(std::string("blank=0") + build), batch).losses.empty());
  }
}

TEST_P(EdgeCaseTest, NoPathGivesInfinityAndAZeroGradient) {
  const Batch batch = Constant({{3, {1, 2}}, {2, {1, 2, 3, 4, 1}}}, 5);
  ExpectLosses("topology=modified", batch, {3.729701, kInf});
  ExpectLosses("topology=modified zero_infinity", batch, {3.729701, 0});
  // Even an upstream gradient of inf, which a loss of inf may well bring.
  const Values gradient =
      Compute(backend(), Options("blank=0 topology=modified"), batch, {.upstream = {1, kInf}})
          .gradient;
  EXPECT_TRUE(
      Near({gradient.begin() + batch.At(1, 0, 0), gradient.end()}, Values(batch.At(1, 0, 0))));
}

TEST_P(EdgeCaseTest, PaddingIsNeverReadAndItsGradientIsExactlyZero) {
  const Batch batch = Ragged({1, 8, 6, 5});
  ExpectLosses("", batch, {kRaggedLoss}, {.target_padding = -1});
  ExpectLosses("blank=4", batch, {6.615928}, {.target_padding = -100});
  const Values gradient = Compute(backend(), Options("blank=0"), batch).gradient;
  EXPECT_TRUE(Near(First(gradient, 5), {-0.369812, -0.474699, 0.421848, 0.094127, 0.328536}, 1e-6));
  for (size_t i = 0; i < gradient.size(); ++i) {
    EXPECT_EQ(gradient[i] == 0, std::isnan(batch.logits[i])) << "element " << i;
  }
}

TEST_P(EdgeCaseTest, Views) {
  for (const Strides strides : {Strides::kPermuted, Strides::kSliced, Strides::kOffset}) {
    ExpectLosses("", Ragged(), {kRaggedLoss}, {.logits = strides});
  }
}

TEST_P(EdgeCaseTest, UnnormalisedInput) {
  for (const double logit : {5.0, -90.0, 200.0}) {
    const Batch batch = Constant({{3, {1, 2}}}, 5, logit);
    EXPECT_NEAR(Losses(Upload(batch), PlacedTranscripts(backend(), batch))[0], 6.255430, 5e-5);
  }
}

TEST_P(EdgeCaseTest, AConfidentModel) {
  ExpectLosses("", MakeBatch({{3, {1, 2}}}, 5, ConfidentLogit), {4.02e-8});
}

TEST_P(EdgeCaseTest, MaskedOutputs) {
  const Batch batch =
      MakeBatch({{3, {1, 2}}}, 5, [](int, int, int v) { return v < 3 ? 0 : -kInf; });
  ExpectLosses("", batch, {3.701302});
  const Values gradient = Compute(backend(), Options("blank=0"), batch).gradient;
  for (size_t i = 0; i < gradient.size(); i += 5) {
    EXPECT_TRUE(Near({gradient[i + 3], gradient[i + 4]}, {0, 0}));
  }
}

TEST_P(EdgeCaseTest, AHugeFiniteMaskActsAsMinusInfinity) {
  const auto masked = [](double mask) {
    return MakeBatch({{3, {1, 2}}, {3, {1, 3}}}, 5,
                     [=](int t, int u, int v) { return v == 3 ? mask : RaggedLogit(t, u, v); });
  };
  for (const char* build : kBuilds) {
    const LossOptions options = Options(std::string("blank=0") + build);
    const Outcome expected = Compute(backend(), options, masked(-kInf));
    EXPECT_EQ(expected.losses[1], kInf);
    const Outcome actual =
        Compute(backend(), options, masked(std::numeric_limits<float>::lowest()));
    EXPECT_TRUE(Near(actual.losses, expected.losses, 1e-6));
    EXPECT_TRUE(Near(actual.gradient, expected.gradient, 1e-6));
  }
}

TEST_P(EdgeCaseTest, FlattenedPaddingAndBroadcastGradientsAreRefused) {
  const Batch batch = Constant({{2, {1}}, {3, {1, 2}}}, 5);
  const PlacedTranscripts transcripts(backend(), batch, {.host_indices = true});
  const Tensor logits = Upload(batch);
  const Loss loss(Options("blank=0"));
  for (const int max_frames : {0, 3}) {
    EXPECT_REFUSED(
        loss.Evaluate(backend(), Logits{logits.Reshaped({18, 5}), false, max_frames}, transcripts),
        InvalidArgument, "end at 13", "have 18", "no padding");
  }
  TensorView broadcast = logits;
  broadcast.strides[0] = 0;
  EXPECT_REFUSED(loss.Evaluate(backend(), Logits{broadcast}, transcripts,
                               {.gradients = true, .in_place = true}),
                 InvalidArgument, "broadcast along axis 0");
}

TEST_P(EdgeCaseTest, MasksThatCloseArcsGiveNoNan) {
  Random random(2);
  for (const std::string& topology : kTopologies) {
    const std::string words = topology + " blank=-1" + kBuilds[random.Int(0, kBuilds.size() - 1)];
    SCOPED_TRACE(words);
    const LossOptions options = Options(words);
    Batch batch = RandomBatch(random, options, {3, 6, 2, 4, true});
    for (size_t row = 0; row < batch.logits.size(); row += batch.shape[3]) {
      for (int mask = 0; mask < 2; ++mask) batch.logits[row + random.Int(0, 3)] = -kInf;
    }
    ExpectOracleAgrees(backend(), options, batch, {.occupancies = true});
  }
}

TEST_P(EdgeCaseTest, HalfPrecisionHoldsLargeLossesAndScalesBeforeRounding) {
  const Batch lost = MakeBatch({{3, {1}}}, 3, [](int, int, int v) { return v == 2 ? 32768 : 0; });
  // The gradient of the last token is far below fp16's least value until it is scaled.
  const Batch faint = MakeBatch({{2, {1}}}, 3, [](int, int, int v) { return v == 2 ? -20 : 0; });
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    const LossOptions options = Options("blank=0");
    EXPECT_NEAR(Compute(backend(), options, lost, {dtype}).losses[0], 131072 - std::log(3), 0.02);
    EXPECT_TRUE(
        Near(Compute(backend(), options, faint, {.dtype = dtype, .upstream = {65536}}).gradient,
             Expected(options, faint, {65536}).gradient, 1e-2, Epsilon(dtype)));
    EXPECT_NEAR(
        Compute(backend(), options, faint, {.dtype = dtype, .upstream = {65536}}).gradient[2],
        32768 * std::exp(-20), 1e-6);
  }
}

TEST_P(EdgeCaseTest, FastEmitAndClamp) {
  const auto gradient = [&](const char* words, double upstream) {
    return First(
        Compute(backend(), Options(words), ZeroBatch(1, 1, 5), {.upstream = {upstream}}).gradient,
        5);
  };
  EXPECT_TRUE(Near(gradient("blank=0 fastemit_lambda=0.5", 1), {0.3, -1.2, 0.3, 0.3, 0.3}, 1e-6));
  EXPECT_TRUE(Near(gradient("blank=0 clamp=0.1", 1), {0.1, -0.1, 0.1, 0.1, 0.1}, 1e-6));
  EXPECT_TRUE(Near(gradient("blank=0 clamp=0.1", 4), {0.4, -0.4, 0.4, 0.4, 0.4}, 1e-6));
  EXPECT_TRUE(Near(gradient("blank=0 clamp=-1", 1), {0.2, -0.8, 0.2, 0.2, 0.2}, 1e-6));
}

TEST_P(EdgeCaseTest, RepeatsOnDirtyScratchGiveTheSameBits) {
  const auto allocator = std::make_shared<DirtyAllocator>(backend());
  const auto dirty = Open({.allocator = allocator});
  for (const char* build : kBuilds) {
    const LossOptions options = Options(std::string("blank=0") + build);
    const Outcome first = Compute(backend(), options, Ragged());
    for (int repeat = 0; repeat < (emulated() ? 3 : 100); ++repeat) {
      const Outcome again = Compute(*dirty, options, Ragged());
      ASSERT_TRUE(Near(again.losses, first.losses));
      ASSERT_TRUE(Near(again.gradient, first.gradient));
      ASSERT_EQ(allocator->held(), 0);
    }
  }
}

TEST_P(EdgeCaseTest, SeveralForwardPassesMayComeBeforeSeveralBackwardPasses) {
  for (const char* build : kBuilds) {
    const Loss loss(Options(std::string("blank=0") + build));
    const Batch batch = Ragged();
    const Tensor logits = Upload(batch);
    const PlacedTranscripts transcripts(backend(), batch);
    const LossShapes shapes = loss.Shapes(backend(), Logits{logits}, transcripts);
    const Tensor saved = Empty(backend(), shapes.saved, shapes.score_dtype);
    loss.Forward(backend(), Logits{logits}, transcripts,
                 {Empty(backend(), shapes.losses, shapes.loss_dtype), saved});
    for (int repeat = 0; repeat < 2; ++repeat) {
      const Batch other = ZeroBatch(4, 1 + repeat, 7);
      loss.Evaluate(backend(), Logits{Upload(other)}, PlacedTranscripts(backend(), other), {true});
      const Guarded gradient = Put(backend(), {}, batch.shape, DType::kFloat32);
      loss.Backward(backend(), Logits{logits}, transcripts, saved, {}, {gradient});
      EXPECT_TRUE(
          Near(Take(backend(), gradient), Compute(backend(), loss.options(), batch).gradient));
    }
  }
}

TEST_P(EdgeCaseTest, TdtLayoutAndDurations) {
  ExpectLosses("topology=tdt durations=0,1,2 blank=4", ZeroBatch(3, 1, 8), {4.535091});
  ExpectLosses("topology=tdt durations=1,2", ZeroBatch(3, 1, 7), {3.816713});
  ExpectLosses("topology=tdt durations=0,2", ZeroBatch(3, 1, 7), {kInf});
  EXPECT_REFUSED(
      Compute(backend(), Options("topology=tdt durations=0,1,2 blank=7"), ZeroBatch(3, 1, 8)),
      InvalidArgument, "blank is 7", "durations");
}

TEST_P(EdgeCaseTest, CtcTakesLogitsWithoutAPositionAxis) {
  Random random(3);
  const LossOptions options = Options("blank=0 topology=ctc");
  const Batch batch = RandomBatch(random, options, {2, 7, 3, 5, true});
  const Tensor logits = Upload(batch);
  EXPECT_TRUE(
      Near(Losses(logits.Reshaped({2, 7, 5}), PlacedTranscripts(backend(), batch), "topology=ctc"),
           Expected(options, batch).losses, 2e-5));
}

TEST_P(EdgeCaseTest, BadLengthsAndLabelsAreNamed) {
  const Batch batch = Constant({{3, {1, 2}}, {3, {1, 2}}}, 5);
  const Tensor logits = Upload(batch);
  for (const bool on_host : {true, false}) {
    for (const char* build : kBuilds) {
      const auto with = [&](TensorView Transcripts::*member, const Values& values) {
        PlacedTranscripts transcripts(backend(), batch, {.host_indices = on_host});
        const Tensor placed = Put(backend(), values, (transcripts.*member).shape, DType::kInt64);
        const Tensor changed = on_host ? ToHost(backend(), placed) : placed;
        transcripts.*member = changed;
        Losses(logits, transcripts, build);
      };
      for (const double length : {0.0, -1.0, 4.0, 0x1p32 + 3}) {
        EXPECT_REFUSED(with(&Transcripts::logit_lengths, {3, length}), InvalidArgument,
                       "utterance 1", "logit length");
      }
      for (const double length : {-1.0, 3.0, 0x1p32 + 1}) {
        EXPECT_REFUSED(with(&Transcripts::target_lengths, {2, length}), InvalidArgument,
                       "utterance 1", "target length");
      }
      for (const double label : {5.0, -1.0, 0.0, 0x1p32 + 1}) {
        EXPECT_REFUSED(with(&Transcripts::targets, {1, 2, 1, label}), InvalidArgument,
                       "utterance 1", "position 1");
      }
    }
  }
  const PlacedTranscripts transcripts(backend(), batch);
  EXPECT_REFUSED(Losses(logits.Slice(2, 0, 2), transcripts), InvalidArgument, "utterance 0",
                 "length is 2", "has 2 positions", "one more position");
  EXPECT_REFUSED(Losses(logits, transcripts, "blank=5"), InvalidArgument, "blank is 5");
  EXPECT_REFUSED(Losses(logits, transcripts, "topology=multi-blank big_blank_durations=2 blank=3"),
                 InvalidArgument, "utterance 0", "big blank");
  EXPECT_TRUE(Near(Losses(logits, transcripts), {6.255430, 6.255430}, 2e-6));
}

TEST_P(EdgeCaseTest, ABadUtteranceOnAGpuGetsANanAndSparesTheOthers) {
  if (backend().device().type == DeviceType::kCpu) GTEST_SKIP() << "the host throws at once";
  const Loss loss(Options("blank=0"));
  const Batch batch = MakeBatch({{3, {1, 1 << 20}}, {3, {1, 2}}}, 5, RaggedLogit);
  const Tensor logits = Upload(batch);
  const PlacedTranscripts transcripts(backend(), batch);
  const LossResult result = loss.Evaluate(backend(), Logits{logits}, transcripts, {true});
  EXPECT_REFUSED(backend().Synchronize(), InvalidArgument, "utterance 0", "position 1");
  Values gradient = Expected(loss.options(), Ragged()).gradient;
  gradient.insert(gradient.begin(), gradient.size(), 0);
  EXPECT_TRUE(Near(ToVector<double>(backend(), result.losses), {kNotANumber, kRaggedLoss}, 2e-6));
  EXPECT_TRUE(Near(ToVector<double>(backend(), result.logits_gradient), gradient, 2e-6));
  EXPECT_NO_THROW(backend().Synchronize());
}

TEST_P(EdgeCaseTest, BadBandsAreNamed) {
  for (const std::vector<Window>& band :
       {std::vector<Window>{{0, 2}, {1, 3}, {0, 3}}, std::vector<Window>{{0, 3}, {0, 3}, {1, 2}},
        std::vector<Window>{{0, 2}, {0, 2}, {3, 4}}}) {
    EXPECT_REFUSED(
        Compute(backend(), Options("blank=0"), MakeBatch({{3, {1, 2}, band}}, 5, RaggedLogit)),
        InvalidArgument, "utterance 0", "band at frame 2");
  }
}

TEST_P(EdgeCaseTest, AResultThatWasNotAskedForCannotBeRead) {
  EXPECT_REFUSED(ToVector<float>(backend(), LossResult().logits_gradient), InvalidArgument,
                 "undefined");
}

TEST_P(EdgeCaseTest, BadShapesAndDtypesAreNamed) {
  const Batch batch = Constant({{3, {1, 2}}, {3, {1, 2}}}, 5);
  const Tensor logits = Upload(batch);
  const PlacedTranscripts good(backend(), batch);
  const Tensor floats = Zeros(backend(), {2}, DType::kFloat32);
  EXPECT_REFUSED(Losses(logits.Reshaped({2, 9, 5}), good), InvalidArgument, "logits", "[2, 9, 5]");
  EXPECT_REFUSED(Losses(Zeros(backend(), batch.shape, DType::kInt32), good), InvalidArgument,
                 "logits", "int32");
  EXPECT_REFUSED(
      Losses(logits, {good.targets.Slice(0, 0, 1), good.logit_lengths, good.target_lengths}),
      InvalidArgument, "targets", "[1, 2]");
  EXPECT_REFUSED(Losses(logits, {good.targets, floats, good.target_lengths}), InvalidArgument,
                 "logit_lengths", "float32");
  EXPECT_REFUSED(Losses(logits, {good.targets, good.logit_lengths}), InvalidArgument,
                 "target_lengths");
  EXPECT_REFUSED(Losses(logits.Reshaped({18, 5}).Slice(0, 0, 17), good), InvalidArgument, "17");
}

TEST(OptionsTest, BadOptionsAreNamed) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"", "blank"},
      {"blank=x", "blank"},
      {"blank=1.5", "blank"},
      {"blank=0 colour=red", "colour"},
      {"blank=0 topology=rnn", "rnn"},
      {"blank=0 build=lazy", "lazy"},
      {"blank=0 connect", "connect"},
      {"blank=0 hat=maybe", "hat"},
      {"blank=0 eps_weight=-1", "eps_weight"},
      {"blank=0 topology=star skip_token_penalty=-1", "skip_token_penalty"},
      {"blank=0 topology=bypass skip_frame_penalty=0", "skip_frame_penalty"},
      {"blank=0 topology=bypass skip_token_mode=sum", "skip_token_mode"},
      {"blank=0 topology=w last_blank_mode=never", "last_blank_mode"},
      {"blank=0 topology=w eps_weight=nan", "eps_weight"},
      {"blank=0 topology=ctc sigma=0.1", "sigma"},
      {"blank=0 topology=tdt", "durations"},
      {"blank=0 topology=tdt durations=0", "durations"},
      {"blank=0 topology=tdt durations=1,-1", "durations"},
      {"blank=0 topology=tdt durations=1,2,1", "durations"},
      {"blank=4 topology=multi-blank big_blank_durations=1", "big_blank_durations"},
      {"blank=0 fastemit_lambda=-0.5", "fastemit_lambda"},
      {"blank=0 delay_penalty=inf", "delay_penalty"},
      {"blank=0 clamp=nan", "clamp"},
      {"blank=0 hat log_probs", "log_probs"},
      {"blank=0 skip_share=2", "skip_share"},
      {"blank=0 scratch_budget=-1", "scratch_budget"},
  };
  for (const auto& [words, named] : cases) {
    SCOPED_TRACE(words);
    EXPECT_REFUSED(Loss(Options(words)).topology(), OptionError, named);
  }
}

}  // namespace
}  // namespace treadle::testing
