// Whole models: against PyTorch's numbers (see make_fixture.py), and the properties that training
// and decoding rely on. Then the examples.
#include <omp.h>

#include "examples/hull_data.h"
#include "examples/population.h"
#include "tests/nn/helpers.h"
#include "tests/support/command.h"
#include "treadle/base/error.h"
#include "treadle/io/tensor_file.h"
#include "treadle/model/transducer.h"
#include "treadle/nn/adamw.h"

namespace treadle::testing {
namespace {

using nn::PredictorKind;
using nn::Tape;
using nn::Variable;

const nn::Packing kFrames = {11, 4, 18};
const std::vector<std::vector<int>> kTranscripts = {{3, 1, 3}, {}, {6, 2, 2, 5, 1}};

nn::TransducerOptions OptionsFor(const std::string& name) {
  if (name == "standard") {
    return {
        {.features = 5, .width = 16, .layers = 2, .heads = 2, .feed_forward = 24, .subsampling = 2},
        {.kind = PredictorKind::kLstm, .width = 8, .layers = 2},
        {.outputs = 7, .width = 8, .activation = Activation::kTanh}};
  }
  return {{.features = 5,
           .width = 9,
           .layers = 1,
           .heads = 2,
           .key_width = 3,
           .value_width = 5,
           .feed_forward = 11,
           .function = nn::Nonlinearity::kSilu,
           .positions = false,
           .window = {4, 1},
           .attention_bias = false,
           .final_norm = false},
          {.width = 6, .context = 3},
          {.outputs = 7, .width = 5}};
}

class ModelTest : public NnTest {
 protected:
  nn::NamedTensors Saved(const std::string& prefix) const {
    nn::NamedTensors tensors;
    for (const std::string& name : file_.names()) {
      if (name.starts_with(prefix)) tensors[name.substr(prefix.size())] = file_.Read(name);
    }
    return tensors;
  }

  nn::Sequences Features(const Tape& tape) const {
    return {tape.Input(file_.Read("features")), kFrames};
  }

  void Train(const nn::Parameters& parameters, const nn::Transducer& model, nn::AdamW& optimiser,
             int steps) {
    while (optimiser.steps() < steps) {
      Tape tape(parameters, {.training = true, .seed = 3, .step = optimiser.steps()});
      tape.Backward(model.Losses(tape, loss_, Features(tape), kTranscripts));
      optimiser.Step();
    }
  }

  Values Flat(const nn::NamedTensors& tensors) {
    Values all;
    for (const auto& [name, tensor] : tensors) std::ranges::copy(Read(tensor), back_inserter(all));
    return all;
  }

  static nn::NamedTensors GradientsOf(const nn::Parameters& parameters) {
    nn::NamedTensors gradients;
    for (const auto& [name, value] : parameters.all()) gradients[name] = value.gradient->tensor;
    return gradients;
  }

  const TensorFile file_{TREADLE_TEST_DATA "/nn.safetensors"};
  const Loss loss_{{.blank = 0}};
};

TEST_P(ModelTest, LogitsLossesAndGradientsMatchPyTorch) {
  for (const std::string name : {"standard", "odd"}) {
    for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
      SCOPED_TRACE(name + " in " + std::string(NameOf(dtype)));
      const double tolerance = dtype == DType::kFloat32 ? 3e-5 : 4e-2;
      nn::Parameters parameters(backend(), {.dtype = dtype});
      const nn::Transducer model(parameters, OptionsFor(name));
      parameters.Restore(Saved(name + "/weight/"));
      Tape tape(parameters, {.training = true});
      EXPECT_TRUE(Close(Read(model.Logits(tape, Features(tape), kTranscripts).value),
                        Read(file_.Read(name + "/logits")), tolerance));
      const Variable losses = model.Losses(tape, loss_, Features(tape), kTranscripts);
      EXPECT_TRUE(Close(Read(losses.value), Read(file_.Read(name + "/losses")), tolerance));
      tape.Backward(losses);
      const nn::NamedTensors expected = Saved(name + "/gradient/");
      EXPECT_TRUE(Close(Flat(GradientsOf(parameters)), Flat(expected), tolerance));
      if (dtype != DType::kFloat32) continue;
      for (const auto& [key, gradient] : GradientsOf(parameters)) {
        EXPECT_TRUE(Close(Read(gradient), Read(expected.at(key)), tolerance)) << key;
      }
    }
  }
}

TEST_P(ModelTest, TrainingMatchesPyTorch) {
  for (const std::string name : {"standard", "odd"}) {
    nn::Parameters parameters(backend(), {.dtype = DType::kFloat32});
    const nn::Transducer model(parameters, OptionsFor(name));
    parameters.Restore(Saved(name + "/weight/"));
    nn::AdamW optimiser(parameters, {0.02, 0.8, 0.95, 1e-3, 0.1, /*clip_norm=*/5, /*warmup=*/2});
    Train(parameters, model, optimiser, 3);
    EXPECT_GT(optimiser.GradientNorm(), 5);
    EXPECT_TRUE(Near(Flat(parameters.State()), Flat(Saved(name + "/trained/")), 2e-5)) << name;
  }
}

TEST_P(ModelTest, AFrozenModelGivesTheSameLogits) {
  const auto logits = [&](bool frozen) {
    nn::Parameters parameters(backend(), {.dtype = DType::kBFloat16, .frozen = frozen});
    const nn::Transducer model(parameters, OptionsFor("standard"));
    parameters.Restore(Saved("standard/weight/"));
    Tape tape(parameters);
    return Read(model.Logits(tape, Features(tape), kTranscripts).value);
  };
  EXPECT_EQ(logits(true), logits(false));
}

TEST_P(ModelTest, DecodingStepsGiveTheRowsOfTheLogits) {
  for (const std::string name : {"standard", "odd"}) {
    nn::Parameters parameters(backend(), {.dtype = DType::kFloat32});
    const nn::Transducer model(parameters, OptionsFor(name));
    Tape tape(parameters);
    const Tensor logits = model.Logits(tape, Features(tape), kTranscripts).value;
    const nn::Sequences encoded = model.Encode(tape, Features(tape));
    const Tensor states = Zeros(backend(), {2, model.predictor().state_width()}, DType::kFloat32);
    std::vector<int> labels(2, nn::Predictor::kStart);
    for (int u = 0; u <= 3; ++u) {  // Utterances 0 and 2, at frame 1.
      const std::vector<int> rows = {1, encoded.packing.begin(2) + 1};
      const Variable frames = Gather(tape, encoded.rows, rows, {2, encoded.rows.width()});
      const Tensor joined = model.Join(tape, frames, model.Predict(tape, labels, states)).value;
      for (const int64_t i : {0, 1}) {
        const TensorView cell = logits.Slice(0, 2 * i, 2 * i + 1).Slice(1, 1, 2).Slice(2, u, u + 1);
        EXPECT_TRUE(Near(Read(joined.Slice(0, i, i + 1)), Read(cell), 1e-5)) << name << u;
        if (u < 3) labels[i] = kTranscripts[2 * i][u];
      }
    }
  }
}

TEST_P(ModelTest, AResultDoesNotDependOnBatchMates) {
  nn::Parameters parameters(backend(), {.dtype = DType::kFloat32});
  const nn::AttentionEncoder encoder(parameters, "encoder",
                                     {.features = 3, .width = 24, .layers = 2, .subsampling = 4});
  Values values = Random(1).Normal(540, 1);
  values.front() = values.back() = kNotANumber;
  const TensorView all = ViewOf(values.data(), {180, 3});
  Tape tape(parameters);
  std::vector<Tensor> attention;
  const nn::Sequences batch =
      encoder.Forward(tape, {tape.Input(all), {131, 21, 0, 28}}, &attention);
  const nn::Sequences alone = encoder.Forward(tape, {tape.Input(all.Slice(0, 131, 152)), {21}});
  EXPECT_TRUE(Near(Read(batch.rows.value.Slice(0, 33, 39)), Read(alone.rows.value),
                   GetParam() == "cpu" ? 0 : 1e-5));
  EXPECT_TRUE(std::isnan(Read(batch.rows.value).front()));
  ASSERT_EQ(attention.size(), 2);
  EXPECT_EQ(attention[1].shape, (Shape{4, 4, 33, 33}));
}

TEST_P(ModelTest, WithoutPositionsOrderDoesNotMatter) {
  const Values points = Random(2).Normal(40, 1);
  Values turned = points;
  std::rotate(turned.begin(), turned.begin() + 14, turned.end());
  for (const bool positions : {false, true}) {
    nn::Parameters parameters(backend(), {.dtype = DType::kFloat32});
    const nn::AttentionEncoder encoder(
        parameters, "encoder", {.features = 2, .width = 32, .layers = 2, .positions = positions});
    const auto pooled = [&](const Values& values) {
      Tape tape(parameters);
      const Variable x = tape.Input(ViewOf(values.data(), {20, 2}));
      return Read(MeanPool(tape, encoder.Forward(tape, {x, {20}})).value);
    };
    EXPECT_EQ(static_cast<bool>(Near(pooled(turned), pooled(points), 1e-5)), !positions);
  }
}

TEST_P(ModelTest, AResumedRunEndsWithTheSameBits) {
  nn::TransducerOptions options = OptionsFor("standard");
  options.encoder.dropout = options.predictor.dropout = options.joint.dropout = 0.2;
  const nn::AdamWOptions schedule = {.learning_rate = 0.01, .warmup_steps = 1, .total_steps = 5};
  const auto steady = Open({.deterministic = true});
  nn::Parameters first(*steady, {.seed = 1});
  nn::Parameters second(*steady, {.seed = 2});
  const nn::Transducer first_model(first, options);
  const nn::Transducer second_model(second, options);
  nn::AdamW first_optimiser(first, schedule);
  nn::AdamW second_optimiser(second, schedule);
  Train(first, first_model, first_optimiser, 2);
  second.Restore(first.State());
  second_optimiser.Restore(first_optimiser.State(), first_optimiser.steps());
  const Values before = Flat(first.State());
  Train(first, first_model, first_optimiser, 4);
  Train(second, second_model, second_optimiser, 4);
  EXPECT_EQ(Flat(second.State()), Flat(first.State()));
  EXPECT_NE(Flat(second.State()), before);
  EXPECT_NEAR(first_optimiser.learning_rate(), 0.01 * (1 - std::sqrt(0.5)) / 2, 1e-12);
}

TEST_P(ModelTest, CtcTrainsWithNoPredictor) {
  nn::TransducerOptions options = OptionsFor("odd");
  options.predictor.kind = PredictorKind::kNone;
  nn::Parameters parameters(backend(), {.dtype = DType::kFloat32});
  const nn::Transducer model(parameters, options);
  const Loss ctc({.blank = 0, .topology = "ctc"});
  Tape tape(parameters, {.training = true});
  const nn::JointBatch batch = model.Prepare(tape, Features(tape), kTranscripts);
  const Tensor logits = model.Logits(tape, Features(tape), kTranscripts).value;
  const Variable losses = JointLoss(tape, ctc, batch);
  EXPECT_TRUE(Close(Read(losses.value),
                    Read(ctc.Evaluate(backend(), Logits{logits}, batch.transcripts()).losses),
                    1e-5));
  tape.Backward(losses);
  nn::AdamW optimiser(parameters, {.learning_rate = 0.01});
  optimiser.Step();
  EXPECT_LT(Read(model.Losses(tape, ctc, Features(tape), kTranscripts).value)[2],
            Read(losses.value)[2]);
}

TEST_P(ModelTest, AGradientThatIsNotFiniteChangesNothing) {
  nn::Parameters parameters(backend());
  const nn::Linear layer(parameters, "layer", 1, 2);
  nn::AdamW optimiser(parameters, {.learning_rate = 0.1});
  const Values before = Flat(parameters.State());
  for (const double input : {kNotANumber, kInf, 1.0}) {
    EXPECT_EQ(Flat(parameters.State()), before);
    Tape tape(parameters, {.training = true});
    tape.Backward(layer(tape, tape.Input(ViewOf(&input, {1, 1}))));
    optimiser.Step();
  }
  EXPECT_EQ(optimiser.GradientNorm(), 2);
  EXPECT_LT(Flat(parameters.State())[0], before[0]);
}

TEST_P(ModelTest, BadModelsAndBatchesAreNamed) {
  nn::Parameters parameters(backend());
  const nn::Transducer model(parameters, OptionsFor("standard"));
  const Values before = Flat(parameters.State());
  nn::NamedTensors state = Saved("standard/weight/");
  state["unknown"] = state.at("joint.out.bias");
  EXPECT_REFUSED(parameters.Restore(state), InvalidArgument, "'unknown'");
  state["joint.out.weight"] = state.at("joint.out.bias");
  EXPECT_REFUSED(parameters.Restore(state), InvalidArgument, "joint.out.weight", "[7]", "[7, 8]");
  EXPECT_REFUSED(parameters.Restore({}), InvalidArgument, "lacks 'encoder.input.bias'");
  EXPECT_EQ(Flat(parameters.State()), before);
  Tape tape(parameters);
  const std::vector<std::vector<int>> bad = {{1}, {7}, {}};
  EXPECT_REFUSED(model.Logits(tape, Features(tape), bad), InvalidArgument, "transcript 1",
                 "label 7");
  EXPECT_REFUSED(model.Logits(tape, Features(tape), {}), InvalidArgument, "3 utterances");
  EXPECT_REFUSED(nn::AttentionEncoder(parameters, "e", {.width = 10}), OptionError, "4 heads");
  EXPECT_REFUSED(nn::AttentionEncoder(parameters, "e", {.subsampling = 3}), OptionError, "power");
  EXPECT_REFUSED(nn::AdamW(parameters, {.beta1 = 1}), OptionError, "beta1 is 1");
}

TREADLE_ON_EVERY_BACKEND(ModelTest);

class CpuModelTest : public ModelTest {};

TEST_P(CpuModelTest, AnyNumberOfThreadsGivesTheSameBits) {
  const Values features = Random(3).Normal(12000, 1);
  const auto train = [&](int threads) {
    omp_set_num_threads(threads);
    nn::Parameters parameters(backend());
    const nn::Transducer model(parameters,
                               {{.features = 20, .width = 96, .layers = 1, .dropout = 0.1},
                                {.kind = PredictorKind::kLstm, .width = 300},
                                {.outputs = 7, .width = 64}});
    nn::AdamW optimiser(parameters, {.clip_norm = 1});
    Tape tape(parameters, {.training = true});
    const nn::Sequences x = {tape.Input(ViewOf(features.data(), {600, 20})), {310, 90, 200}};
    tape.Backward(Pointwise(tape, model.Logits(tape, x, kTranscripts), {nn::Nonlinearity::kTanh}));
    optimiser.Step();
    return Flat(optimiser.State());
  };
  const int usual = omp_get_max_threads();
  const Values expected = train(1);
  for (const int threads : {2, 5}) EXPECT_TRUE(Near(train(threads), expected)) << threads;
  omp_set_num_threads(usual);
}

INSTANTIATE_TEST_SUITE_P(On, CpuModelTest, ::testing::Values("cpu"));

TEST(HullExample, AreasAndTheTestOfMeansAreRight) {
  EXPECT_EQ(example::HullArea({{1, 1}, {3, 1}, {2, 2}, {3, 4}, {2, 1}, {1, 4}, {1, 1}}), 6);
  EXPECT_NEAR(example::StudentCdf(1, 1), 0.75, 1e-5);
  EXPECT_NEAR(example::StudentCdf(-2.262, 9), 0.025, 1e-4);
  const Values higher = {0.31, 0.28, 0.35, 0.30, 0.33};
  const Values lower = {0.29, 0.22, 0.36, 0.25, 0.27};
  EXPECT_NEAR(example::ConfidenceLarger(higher, lower), 0.88863, 1e-4);
  EXPECT_EQ(example::ConfidenceLarger(Values{1, kInf}, lower), 1);
  EXPECT_EQ(example::ConfidenceLarger(higher, Values{1, kInf}), 0);
}

#ifdef TREADLE_HAS_EXAMPLES
TEST(Examples, TheWalkthroughShowsWhereItLooks) {
  const TempFolder folder;
  const Finished run = folder.Run("attention_walkthrough");
  for (const char* part : {"68% on \"cat\"", "71% on \"because\"", "an even 20%", "0.68 after"}) {
    EXPECT_PRED2(Contains, run.out, part);
  }
  EXPECT_PRED2(Contains, folder.Read("attention.svg"), "</svg>");
  EXPECT_EQ(folder.Run("attention_walkthrough --word dog").status, 2);
}

TEST(Examples, TheCommandReadsTheEncodersBatch) {
  const TempFolder folder;
  const Finished example = folder.Run("encoder_to_loss --device cpu | tail -3 | cut -f2");
  const Finished command = folder.Run("treadle loss batch.safetensors --blank 0 | cut -f2");
  ASSERT_EQ(command.status, 0) << command.err;
  EXPECT_NEAR(std::stod(command.out), std::stod(example.out), 1e-4);
  EXPECT_LT(std::stod(command.out), 10);
}

TEST(Examples, OneModelLearnsHullAreas) {
#ifdef TREADLE_SANITIZED
  GTEST_SKIP() << "it trains for too long to run unoptimised";
#endif
  const TempFolder folder;
  const Finished run = folder.Run("convex_hull --population 1 --steps 3000 --device cpu | tail -1");
  ASSERT_TRUE(run.out.starts_with("test MSE ")) << run.out << run.err;
  EXPECT_LE(std::stod(run.out.substr(9)), 0.2);
  EXPECT_EQ(folder.List(), (std::vector<std::string>{"hull_areas.svg", "hull_validation.svg"}));
}
#endif

}  // namespace
}  // namespace treadle::testing
