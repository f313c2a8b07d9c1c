// The simple and smoothed losses, the ways to choose a band, and the pruned step.
#include "treadle/loss/pruned.h"

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "tests/support/backends.h"
#include "tests/support/losses.h"
#include "treadle/base/error.h"

namespace treadle::testing {
namespace {

constexpr Wanted kAll{.gradients = true, .occupancies = true};

Values Flat(const nlohmann::json& nested) {
  if (!nested.is_array()) return {nested.get<double>()};
  Values values;
  for (const auto& part : nested) {
    const Values inner = Flat(part);
    values.insert(values.end(), inner.begin(), inner.end());
  }
  return values;
}

class PrunedTest : public BackendTest {
 protected:
  Values Get(const TensorView& view) { return ToVector<double>(backend(), view); }
  std::vector<int64_t> GetIndices(const TensorView& view) {
    return ToVector<int64_t>(backend(), view);
  }

  // It lives as long as the test.
  TensorView Keep(const Values& values, const Shape& shape, DType dtype = DType::kFloat32,
                  Strides strides = Strides::kDense) {
    return kept_.emplace_back(Put(backend(), values, shape, dtype, strides));
  }

  Additive RandomAdditive(Random& random, const Shape& cells, DType dtype = DType::kFloat64) {
    const Shape am{cells[0], cells[1], cells[3]};
    const Shape lm{cells[0], cells[2], cells[3]};
    const Strides strides = random.Pick({Strides::kDense, Strides::kSliced, Strides::kPermuted});
    return {Keep(Rounded(random.Normal(am.elements(), 2), dtype), am, dtype, strides),
            Keep(Rounded(random.Normal(lm.elements(), 2), dtype), lm, dtype, strides)};
  }

  // The simple loss is the plain one on am + lm, and its gradients are sums of that one's.
  void ExpectPlainLossAgrees(const LossOptions& options, Batch batch, const Additive& model,
                             double tolerance) {
    const Values am = Get(model.am);
    const Values lm = Get(model.lm);
    const Shape& shape = batch.shape;
    const auto in_am = [&](int64_t i) { return i / shape[3] / shape[2] * shape[3] + i % shape[3]; };
    const auto in_lm = [&](int64_t i) {
      return i / batch.At(1, 0, 0) * batch.At(0, 1, 0) + i % batch.At(0, 1, 0);
    };
    for (int64_t i = 0; i < shape.elements(); ++i) batch.logits[i] = am[in_am(i)] + lm[in_lm(i)];
    const Outcome expected = Expected(options, batch);
    Values am_gradient(am.size());
    Values lm_gradient(lm.size());
    for (int64_t i = 0; i < shape.elements(); ++i) {
      am_gradient[in_am(i)] += expected.gradient[i];
      lm_gradient[in_lm(i)] += expected.gradient[i];
    }
    const LossResult result =
        Loss(options).Evaluate(backend(), model, PlacedTranscripts(backend(), batch), kAll);
    const double rounding = Epsilon(model.am.dtype);
    EXPECT_TRUE(Near(Get(result.losses), expected.losses, tolerance, tolerance));
    EXPECT_TRUE(Near(Get(result.encoder_gradient), am_gradient, tolerance, rounding));
    EXPECT_TRUE(Near(Get(result.predictor_gradient), lm_gradient, tolerance, rounding));
  }

  // The loss on the band that `s_range` gives for all-zero am and lm.
  Values PrunedZeros(const Batch& batch, int s_range, int expected_width) {
    const PlacedTranscripts transcripts(backend(), batch);
    const Shape& shape = batch.shape;
    const auto zeros = [&](const Shape& of) { return Keep(Values(of.elements()), of); };
    const Additive additive{zeros({shape[0], shape[1], shape[3]}),
                            zeros({shape[0], shape[2], shape[3]})};
    const Joint joint{additive.am, additive.lm, zeros({shape[3], shape[3]})};
    const PrunedResult result =
        PrunedLoss(Options("blank=0"), s_range).Evaluate(backend(), additive, joint, transcripts);
    EXPECT_EQ(result.band.width, expected_width);
    return Get(result.pruned.losses);
  }

 private:
  std::vector<Guarded> kept_;
};

TEST_P(PrunedTest, GivesK2sLossesRangesAndGradients) {
  for (const auto& k2 : nlohmann::json::parse(std::ifstream(TREADLE_TEST_DATA "/pruned.json"))) {
    const std::string type = k2["rnnt_type"];
    SCOPED_TRACE(type);
    const Loss loss(Options("blank=0 topology=" + (type == "regular" ? "rnnt" : type)));
    const auto size = [&](const char* name) { return static_cast<int64_t>(k2[name][0].size()); };
    const int64_t batch = 2, frames = size("am"), labels = size("symbols"), outputs = 5,
                  width = k2["s_range"];
    const TensorView boundary = Keep(Flat(k2["boundary"]), {batch, 4}, DType::kInt64);
    Transcripts transcripts{Keep(Flat(k2["symbols"]), {batch, labels}, DType::kInt64),
                            boundary.Select(1, 3), boundary.Select(1, 2)};
    Additive model{Keep(Flat(k2["am"]), {batch, frames, outputs}),
                   Keep(Flat(k2["lm"]), {batch, labels + 1, outputs})};
    EXPECT_TRUE(Near(Get(loss.Evaluate(backend(), model, transcripts).losses),
                     Flat(k2["simple_loss"]), 2e-5));

    model = {model.am, model.lm, k2["lm_only_scale"], k2["am_only_scale"], /*batch_unigram=*/true};
    const LossResult smoothed = loss.Evaluate(backend(), model, transcripts, kAll);
    EXPECT_TRUE(Near(Get(smoothed.losses), Flat(k2["smoothed_loss"]), 2e-5));
    EXPECT_TRUE(Near(Get(smoothed.encoder_gradient), Flat(k2["am_gradient"]), 2e-5));
    EXPECT_TRUE(Near(Get(smoothed.predictor_gradient), Flat(k2["lm_gradient"]), 2e-5));
    const TensorView blanks = smoothed.occupancies.Select(3, 0);
    EXPECT_TRUE(Near(Get(blanks.Transposed(1, 2)), Flat(k2["py_grad"]), 2e-5));

    const OwnedBand band =
        PruneRanges(backend(), smoothed.occupancies.Select(3, 1), blanks, transcripts,
                    {k2["s_range"], type != "regular", /*batch_wide=*/true});
    ASSERT_EQ(band.width, width);
    transcripts.band.begin =
        Keep(Flat(k2["ranges"]), {batch, frames, width}, DType::kInt64).Select(2, 0);
    EXPECT_EQ(GetIndices(band.begin), GetIndices(transcripts.band.begin));
    const Logits logits{Keep(Flat(k2["pruned_logits"]), {batch, frames, width, outputs}),
                        /*banded=*/true};
    const LossResult pruned = loss.Evaluate(backend(), logits, transcripts, kAll);
    EXPECT_TRUE(Near(Get(pruned.losses), Flat(k2["pruned_loss"]), 2e-5));
    EXPECT_TRUE(Near(Get(pruned.logits_gradient), Flat(k2["pruned_gradient"]), 2e-5));
  }
}

TEST_P(PrunedTest, GivesTheWorkedValues) {
  const Batch batch = MakeBatch({{4, {1, 0}}}, 5, [](int t, int u, int v) {
    return 2 * std::sin(1 + t + 2 * u + 3 * v + t * v);
  });
  PlacedTranscripts transcripts(backend(), batch);
  const TensorView z = Keep(batch.logits, batch.shape, DType::kFloat64);
  const Loss loss(Options("blank=4"));
  const LossResult smoothed = loss.Evaluate(
      backend(), Additive{z.Select(2, 0), z.Select(1, 1), 0.25, 0.1}, transcripts, kAll);
  EXPECT_NEAR(Get(smoothed.losses)[0], 15.988939570, 1e-8);
  EXPECT_NEAR(Get(smoothed.encoder_gradient)[1], -0.661980058, 1e-8);
  EXPECT_NEAR(Get(smoothed.predictor_gradient)[5 + 4], -0.705394319, 1e-8);

  const OwnedBand band =
      AlignmentBand(backend(), Keep({1, 2}, {1, 2}, DType::kInt32), transcripts, 4, 0, 1);
  transcripts.band = band.view();
  const LossResult restricted = loss.Evaluate(backend(), Logits{z}, transcripts, kAll);
  const Values gradient = Get(restricted.logits_gradient);
  EXPECT_NEAR(Get(restricted.losses)[0], 10.866475049, 1e-8);
  EXPECT_NEAR(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0),
              4.388749934, 1e-8);
}

TEST_P(PrunedTest, SimpleLossIsThePlainLossOfTheSum) {
  Random random(9);
  for (const char* words :
       {"topology=rnnt fastemit_lambda=0.3", "topology=constrained delay_penalty=0.1", "topology=w",
        "topology=star", "topology=multi-blank big_blank_durations=2,3", "topology=modified"}) {
    for (const DType dtype : {DType::kFloat64, DType::kFloat32, DType::kBFloat16}) {
      const int tokens = random.Pick({2, 5, 37, 300});
      const LossOptions options = Options(WithRandomBlank(random, words, tokens));
      SCOPED_TRACE(std::string(words) + " " + std::string(NameOf(dtype)));
      Batch batch = RandomBatch(random, options, {.tokens = tokens});
      if (random.OneIn(3)) AddRandomBand(random, batch);
      ExpectPlainLossAgrees(options, batch, RandomAdditive(random, batch.shape, dtype),
                            dtype == DType::kFloat64 ? 1e-9 : 3e-5);
    }
  }
}

TEST_P(PrunedTest, OpposedLogitsDoNotUnderflow) {
  const Additive model{Keep({100, -100, 100, -100, 1, 0}, {1, 3, 2}),
                       Keep({-100, 100, -100, 100, 0, 1}, {1, 3, 2})};
  const Batch batch = MakeBatch({{3, {1, 1}}}, 2, [](int, int, int) { return 0; });
  ExpectPlainLossAgrees(Options("blank=0"), batch, model, 1e-4);
}

TEST_P(PrunedTest, SmoothedGradientsAreDerivatives) {
  Random random(4);
  const Loss loss(Options("blank=1"));
  for (const bool batch_unigram : {false, true}) {
    const Batch batch = RandomBatch(random, loss.options(), {.tokens = 270, .full = true});
    const PlacedTranscripts transcripts(backend(), batch);
    Additive model = RandomAdditive(random, batch.shape);
    model = {model.am, model.lm, 0.2, 0.3, batch_unigram};
    const Values upstream = {0.5, -2, 3};
    const LossShapes shapes = loss.Shapes(backend(), model, transcripts);
    const Tensor losses = Empty(backend(), shapes.losses, shapes.loss_dtype);
    const Tensor saved = Empty(backend(), shapes.saved, shapes.score_dtype);
    const std::array gradients = {CopyTo(backend(), model.am), CopyTo(backend(), model.lm)};
    loss.Forward(backend(), model, transcripts, {losses, saved});
    loss.Backward(backend(), model, transcripts, saved, Keep(upstream, {3}),
                  {.encoder = gradients[0], .predictor = gradients[1]});
    for (int side = 0; side < 2; ++side) {
      const Values direction = random.Normal(gradients[side].elements(), 1);
      const auto total = [&](double step) {
        Additive moved = model;
        TensorView& input = side == 0 ? moved.am : moved.lm;
        Values values = Get(input);
        for (size_t i = 0; i < values.size(); ++i) values[i] += step * direction[i];
        input = Keep(values, input.shape, DType::kFloat64);
        return std::inner_product(upstream.begin(), upstream.end(),
                                  Get(loss.Evaluate(backend(), moved, transcripts).losses).begin(),
                                  0.0);
      };
      EXPECT_NEAR(
          std::inner_product(direction.begin(), direction.end(), Get(gradients[side]).begin(), 0.0),
          (total(1e-5) - total(-1e-5)) / 2e-5, 1e-6);
    }
  }
}

TEST_P(PrunedTest, WidensANarrowBandAndTakesEmptyTranscripts) {
  EXPECT_TRUE(Near(PrunedZeros(ZeroBatch(2, 10, 5), 3, 6), {19.313255}, 1e-5));
  const Batch empty = MakeBatch({{3, {}}, {3, {}}}, 5, [](int, int, int) { return 0; });
  EXPECT_TRUE(Near(PrunedZeros(empty, 5, 1), {4.828314, 4.828314}, 1e-5));
}

TEST_P(PrunedTest, PrunedStepBoundsTheFullLossWhateverThePadding) {
  Random random(11);
  for (const std::string& words : kTopologies) {
    const LossOptions options = Options(words + " blank=-1");
    if (MakeTopology(options).frame_rows) continue;
    SCOPED_TRACE(words);
    const Batch batch = RandomBatch(random, options, {.frames = 9, .labels = 6, .full = true});
    const Shape& shape = batch.shape;
    const PlacedTranscripts transcripts(backend(), batch);
    Additive additive = RandomAdditive(
        random, {shape[0], shape[1], shape[2], shape[3] - MakeTopology(options).durations});
    additive.lm_only_scale = additive.am_only_scale = 0.2;
    const Additive inputs = RandomAdditive(random, {shape[0], shape[1], shape[2], 4});
    const Joint joint{inputs.am, inputs.lm,
                      Keep(random.Normal(shape[3] * 4, 1), {shape[3], 4}, DType::kFloat64)};
    const LossResult full = Loss(options).Evaluate(backend(), joint, transcripts, kAll);
    const PrunedResult wide =
        PrunedLoss(options, 100).Evaluate(backend(), additive, joint, transcripts, kAll);
    EXPECT_TRUE(Near(Get(wide.pruned.losses), Get(full.losses), 1e-9));
    EXPECT_TRUE(Near(Get(wide.pruned.predictor_gradient), Get(full.predictor_gradient), 1e-9));

    const PrunedLoss narrow(options, random.Int(2, 3));
    const Values losses =
        Get(narrow.Evaluate(backend(), additive, joint, transcripts).pruned.losses);
    for (int b = 0; b < shape[0]; ++b) {
      EXPECT_GE(losses[b], Get(full.losses)[b] - 1e-9);
      EXPECT_EQ(losses[b] == kInf, Get(full.losses)[b] == kInf);
      const Batch alone = MakeBatch({batch.utterances[b]}, 1, [](int, int, int) { return 0; });
      const auto own = [&](const TensorView& view, int axis) {
        return view.Slice(0, b, b + 1).Slice(1, 0, alone.shape[axis]);
      };
      const PrunedResult result =
          narrow.Evaluate(backend(), {own(additive.am, 1), own(additive.lm, 2), 0.2, 0.2},
                          {own(joint.encoder, 1), own(joint.predictor, 2), joint.weight},
                          PlacedTranscripts(backend(), alone));
      EXPECT_TRUE(Near(Get(result.pruned.losses), {losses[b]}, 1e-9));
    }
  }
}

TEST_P(PrunedTest, AlignmentBandKeepsJustThePathsWithinTheMargins) {
  Random random(2);
  const LossOptions options = Options("blank=0");
  for (int trial = 0; trial < 20; ++trial) {
    const Batch batch =
        RandomBatch(random, options, {.utterances = 1, .full = true}, DType::kFloat64);
    const int left = random.Int(0, 3), right = random.Int(0, 3);
    Values frames(4);
    for (double& frame : frames) frame = random.Int(0, 6);
    if (trial % 2 == 0) std::sort(frames.begin(), frames.end());
    oracle::Result expected = Consult(options, batch, 0);
    for (size_t i = 0; i < expected.scores.size(); ++i) {
      const oracle::Arc& arc = expected.lattice.arcs[i];
      if (arc.emits &&
          (arc.frame < frames[arc.position] - left || arc.frame > frames[arc.position] + right))
        expected.scores[i] = -kInf;
    }
    PlacedTranscripts transcripts(backend(), batch);
    const OwnedBand band =
        AlignmentBand(backend(), Keep(frames, {1, 4}, DType::kInt64), transcripts, 7, left, right);
    transcripts.band = band.view();
    const LossResult result = Loss(options).Evaluate(
        backend(), Logits{Keep(batch.logits, batch.shape, DType::kFloat64)}, transcripts);
    EXPECT_TRUE(Near(Get(result.losses),
                     {oracle::ForwardBackward(expected.lattice, expected.scores).loss}, 1e-9));
  }
}

TEST_P(PrunedTest, AnUtteranceWithNoPathOrANanSparesTheOthers) {
  const Batch batch =
      MakeBatch({{3, {1, 2}}, {2, {1, 2, 3}}, {3, {2}}}, 5, [](int, int, int) { return 0; });
  const PlacedTranscripts transcripts(backend(), batch);
  const auto dirty = Open({.allocator = std::make_shared<DirtyAllocator>(backend())});
  Random random(3);
  Values am = random.Normal(45, 1);
  am[10 + 15] = am[30] = kNotANumber;  // In the second utterance's padding, and in the third.
  const Additive model{Keep(am, {3, 3, 5}), Keep(random.Normal(60, 1), {3, 4, 5}), 0.2, 0.2};
  const Loss loss(Options("blank=0 topology=modified"));
  const LossShapes shapes = loss.Shapes(*dirty, model, transcripts);
  const TensorView losses = Keep({}, shapes.losses);
  const TensorView saved = Keep({}, shapes.saved);
  const GradientViews gradients{{}, Keep({}, model.am.shape), Keep({}, model.lm.shape)};
  loss.Forward(*dirty, model, transcripts, {losses, saved});
  loss.Backward(*dirty, model, transcripts, saved, Keep({1, kInf, 1}, {3}), gradients);
  EXPECT_TRUE(Near(Get(losses.Slice(0, 1, 3)), {kInf, kNotANumber}));
  for (const TensorView& gradient : {gradients.encoder, gradients.predictor}) {
    for (const double value : Get(gradient.Select(0, 0))) EXPECT_TRUE(std::isfinite(value));
    for (const double value : Get(gradient.Select(0, 1))) EXPECT_EQ(value, 0);
  }
}

TEST_P(PrunedTest, RefusesWhatItCannotDo) {
  Random random(1);
  const Batch batch = ZeroBatch(3, 2, 5);
  const PlacedTranscripts transcripts(backend(), batch);
  const Additive model = RandomAdditive(random, batch.shape);
  EXPECT_REFUSED(Loss(Options("blank=0 topology=bypass")).Evaluate(backend(), model, transcripts),
                 OptionError, "single tokens");
  EXPECT_REFUSED(Loss(Options("blank=0"))
                     .Evaluate(backend(), Additive{model.am, model.lm, 0.7, 0.7}, transcripts),
                 OptionError, "0.7");
  EXPECT_REFUSED(PrunedLoss(Options("blank=0 topology=tdt durations=0,2,4")), OptionError,
                 "duration 1");
  EXPECT_REFUSED(PrunedLoss(Options("blank=0"), 1), OptionError, "s_range is 1");
  EXPECT_REFUSED(
      AlignmentBand(backend(), Keep({1, 3}, {1, 2}, DType::kInt32), transcripts, 3, 1, 1),
      InvalidArgument, "utterance 0", "label 1 at frame 3");
}

TREADLE_ON_EVERY_BACKEND(PrunedTest);

}  // namespace
}  // namespace treadle::testing
