#include "treadle/api/c_api.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <thread>
#include <vector>

namespace {

using Loss = std::unique_ptr<treadle_loss, decltype(&treadle_loss_destroy)>;

Loss Create(std::vector<const char*> options) {
  options.push_back(nullptr);
  treadle_loss* loss = nullptr;
  EXPECT_EQ(treadle_loss_create(options.data(), &loss), TREADLE_OK) << treadle_last_error();
  return {loss, &treadle_loss_destroy};
}

testing::AssertionResult Fails(treadle_status got, treadle_status expected, const char* words) {
  if (got == expected && std::strstr(treadle_last_error(), words) != nullptr) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "status " << got << ": " << treadle_last_error();
}

// Three frames, the labels 1 and 2, and five outputs. With blank 0 its loss is 7.050641.
struct Utterance {
  Utterance() {
    for (int i = 0; i < 45; ++i) {
      logits[i] = static_cast<float>((7 * (i / 15) + 3 * (i / 5 % 3) + 5 * (i % 5)) % 11) / 4 - 1;
    }
  }

  // Both passes, into `value` and `gradient`.
  treadle_status Run(const treadle_loss* loss, const treadle_context* context = nullptr) {
    treadle_outputs outputs{};
    if (const auto status = treadle_loss_shapes(loss, context, &batch, &outputs)) return status;
    std::vector<char> saved(treadle_tensor_bytes(&outputs.saved));
    outputs.losses.data = &value;
    outputs.saved.data = saved.data();
    if (const auto status = treadle_loss_forward(loss, context, &batch, &outputs)) return status;
    treadle_gradients gradients{};
    if (batch.logits.rank > 0)
      gradients.logits = {gradient.data(), TREADLE_FLOAT32, 4, {1, 3, 3, 5}};
    if (batch.bias.rank > 0) gradients.bias = {gradient.data(), TREADLE_FLOAT32, 1, {5}};
    if (batch.lm.rank > 0) gradients.lm = {gradient.data(), TREADLE_FLOAT32, 3, {1, 3, 5}};
    return treadle_loss_backward(loss, context, &batch, &outputs.saved, nullptr, &gradients);
  }

  void ProvideBand() {
    batch.band_begin = {begin.data(), TREADLE_INT32, 2, {1, 3}};
    batch.band_end = {end.data(), TREADLE_INT32, 2, {1, 3}};
  }

  std::array<int32_t, 3> begin{};
  std::array<int32_t, 3> end{};
  std::array<float, 45> logits{};
  std::array<float, 45> gradient{};
  std::array<int64_t, 2> targets = {1, 2};
  int32_t frames = 3;
  int32_t labels = 2;
  float value = 0;
  treadle_batch batch{.logits = {logits.data(), TREADLE_FLOAT32, 4, {1, 3, 3, 5}},
                      .targets = {targets.data(), TREADLE_INT64, 2, {1, 2}},
                      .logit_lengths = {&frames, TREADLE_INT32, 1, {1}},
                      .target_lengths = {&labels, TREADLE_INT32, 1, {1}}};
};

TEST(CApi, GivesTheLossAndGradientOfAStridedView) {
  Utterance utterance;
  const auto dense = utterance.logits;
  for (int i = 0; i < 45; ++i) utterance.logits[i % 5 * 9 + i / 5] = dense[i];
  const std::array<int64_t, 4> strides = {45, 3, 1, 9};
  utterance.batch.logits.strides = strides.data();
  ASSERT_EQ(utterance.Run(Create({"blank=0"}).get()), TREADLE_OK) << treadle_last_error();
  EXPECT_NEAR(utterance.value, 7.050641, 1e-5);
  EXPECT_NEAR(utterance.gradient[1], -0.474699, 1e-5);
}

TEST(CApi, RunsTheFusedJoint) {
  Utterance utterance;
  std::array<float, 20> zeros{};
  treadle_batch& batch = utterance.batch;
  batch.logits = {};
  batch.encoder = batch.predictor = {utterance.logits.data(), TREADLE_FLOAT32, 3, {1, 3, 4}};
  batch.weight = {zeros.data(), TREADLE_FLOAT32, 2, {5, 4}};
  batch.bias = {zeros.data(), TREADLE_FLOAT32, 1, {5}};
  const Loss loss = Create({"blank=0"});
  EXPECT_TRUE(Fails(utterance.Run(loss.get()), TREADLE_INVALID_ARGUMENT, "activation is NULL"));
  batch.activation = "tanh";
  ASSERT_EQ(utterance.Run(loss.get()), TREADLE_OK) << treadle_last_error();
  // Six paths of five arcs, each 1/5; three arcs of each are blanks.
  EXPECT_NEAR(utterance.value, 5 * std::log(5.0) - std::log(6.0), 1e-5);
  EXPECT_NEAR(utterance.gradient[0], 5 * 0.2 - 3, 1e-5);
  batch.bias = {};  // Run() then asks for no gradient.
  EXPECT_TRUE(Fails(utterance.Run(loss.get()), TREADLE_INVALID_ARGUMENT, "no gradient fits"));
}

TEST(CApi, RunsThePrunedStep) {
  const Loss loss = Create({"blank=0"});
  treadle_loss* made = nullptr;
  ASSERT_EQ(treadle_loss_create_simple(loss.get(), &made), TREADLE_OK);
  const Loss simple(made, &treadle_loss_destroy);

  // Rows that are am[t] + lm[u], so that both models have one loss.
  std::array<float, 15> am{};
  std::array<float, 15> lm{};
  am[1] = am[5 + 2] = lm[1] = lm[5 + 2] = lm[10] = 4;
  Utterance full;
  for (int i = 0; i < 45; ++i) full.logits[i] = am[i / 15 * 5 + i % 5] + lm[i % 15];
  ASSERT_EQ(full.Run(loss.get()), TREADLE_OK);
  Utterance additive;
  additive.batch.logits = {};
  additive.batch.am = {am.data(), TREADLE_FLOAT32, 3, {1, 3, 5}};
  additive.batch.lm = {lm.data(), TREADLE_FLOAT32, 3, {1, 3, 5}};
  ASSERT_EQ(additive.Run(simple.get()), TREADLE_OK) << treadle_last_error();
  EXPECT_NEAR(additive.value, full.value, 1e-5);
  EXPECT_NEAR(additive.gradient[7], full.gradient[7] + full.gradient[22] + full.gradient[37], 1e-5);

  std::array<float, 18> occupancies{};
  const treadle_outputs outputs{
      .losses = {&additive.value, TREADLE_FLOAT32, 1, {1}},
      .occupancies = {occupancies.data(), TREADLE_FLOAT32, 4, {1, 3, 3, 2}}};
  ASSERT_EQ(treadle_loss_forward(simple.get(), nullptr, &additive.batch, &outputs), TREADLE_OK);
  const auto prune = [&] {
    return treadle_pruned_band(loss.get(), nullptr, &outputs.occupancies, 2, &full.batch);
  };
  EXPECT_TRUE(Fails(prune(), TREADLE_INVALID_ARGUMENT, "must be int32 [B, T]"));
  full.ProvideBand();
  ASSERT_EQ(prune(), TREADLE_OK) << treadle_last_error();
  EXPECT_EQ(full.batch.band_width, 2);
  EXPECT_EQ(full.begin, (std::array{0, 1, 1}));
  ASSERT_EQ(full.Run(loss.get()), TREADLE_OK) << treadle_last_error();
  EXPECT_GT(full.value, additive.value);
  EXPECT_TRUE(std::isfinite(full.value));
}

TEST(CApi, RestrictsALossToOneAlignment) {
  Utterance utterance;
  utterance.logits = {};
  utterance.ProvideBand();
  std::array frames = {0, 2};
  const treadle_tensor alignment = {frames.data(), TREADLE_INT32, 2, {1, 2}};
  ASSERT_EQ(treadle_alignment_band(nullptr, &alignment, 0, 0, &utterance.batch), TREADLE_OK);
  ASSERT_EQ(utterance.Run(Create({"blank=0"}).get()), TREADLE_OK) << treadle_last_error();
  EXPECT_NEAR(utterance.value, 5 * std::log(5.0), 1e-5);
}

TEST(CApi, ScoresSchemasOfTheCallersOwn) {
  const std::vector<treadle_arc> unit = {{0, 0, 0, 0, 0}, {0, 1, 1, 0, 0, -0.5}, {1, 1, 0, 0, 1},
                                         {1, 2, 2, 0, 1}, {2, 2, 0, 0, 2},       {2, 3, -1}};
  std::vector<treadle_arc> temporal = {{3, 4, -1}};
  for (int i = 0; i < 9; ++i)
    temporal.push_back({i / 3, i / 3 + (i % 3 == 0 ? 1 : 0), i % 3, i / 3});
  std::array<treadle_schema, 2> schemas = {{{4, 6, unit.data()}, {5, 10, temporal.data()}}};
  Utterance utterance;
  treadle_batch& batch = utterance.batch;
  batch.targets = batch.target_lengths = {};
  batch.unit_schemas = schemas.data();
  const Loss loss = Create({"blank=0"});
  for (const treadle_schema* frames : std::array<treadle_schema*, 2>{nullptr, &schemas[1]}) {
    batch.temporal_schemas = frames;
    ASSERT_EQ(utterance.Run(loss.get()), TREADLE_OK) << treadle_last_error();
    EXPECT_NEAR(utterance.value, 7.050641 + 0.5, 1e-5);
    EXPECT_NEAR(utterance.gradient[1], -0.474699, 1e-5);
  }
  treadle_outputs outputs{};
  ASSERT_EQ(treadle_loss_shapes(loss.get(), nullptr, &batch, &outputs), TREADLE_OK);
  std::vector<double> by_arc(outputs.unit_weight_gradient.shape[0]);
  outputs.losses.data = &utterance.value;
  outputs.unit_weight_gradient.data = by_arc.data();
  ASSERT_EQ(treadle_loss_forward(loss.get(), nullptr, &batch, &outputs), TREADLE_OK);
  EXPECT_NEAR(by_arc.at(1), -1, 1e-6);
  schemas[0].states = 3;
  EXPECT_TRUE(Fails(utterance.Run(loss.get()), TREADLE_INVALID_ARGUMENT, "unit schema 0"));
  schemas[0].arc_count = -1;
  EXPECT_TRUE(Fails(utterance.Run(loss.get()), TREADLE_INVALID_ARGUMENT, "-1 arcs"));
}

TEST(CApi, AlignsAndNamesSteps) {
  Utterance utterance;
  const Loss loss = Create({"blank=4"});
  treadle_alignment* path = nullptr;
  ASSERT_EQ(treadle_align(loss.get(), nullptr, &utterance.batch, &path), TREADLE_OK);
  EXPECT_NEAR(path->cost, 6.983418, 1e-5);
  ASSERT_EQ(path->arc_count, 5);
  EXPECT_EQ(path->arcs[2].frame, 2);
  EXPECT_STREQ(treadle_loss_step_name(loss.get(), path->arcs[2].step), "label");
  EXPECT_EQ(treadle_loss_step_name(loss.get(), 2), nullptr);

  char* text = nullptr;
  const char* id = "utt";
  ASSERT_EQ(treadle_format_alignments(path, &id, 1, nullptr, &text), TREADLE_OK);
  EXPECT_TRUE(std::string(text).starts_with("utt\t0\t1\t2")) << text;
  treadle_free(text);
  const treadle_text_options ctm{.format = "ctm"};
  EXPECT_EQ(treadle_format_alignments(path, &id, 1, &ctm, &text), TREADLE_INVALID_OPTION);
  const treadle_text_options srt{.format = "srt", .frame_shift = 1};
  const std::array paths = {*path, *path};
  EXPECT_TRUE(Fails(treadle_format_alignments(paths.data(), nullptr, 2, &srt, &text),
                    TREADLE_INVALID_OPTION, "one utterance"));
  treadle_free(path);
}

TEST(CApi, ReportsBadOptions) {
  const auto create = [](const char* option) {
    const std::array<const char*, 2> options = {option, nullptr};
    treadle_loss* loss = nullptr;
    return treadle_loss_create(options.data(), &loss);
  };
  EXPECT_TRUE(Fails(create(nullptr), TREADLE_INVALID_OPTION, "blank is required"));
  EXPECT_TRUE(Fails(create("blank"), TREADLE_INVALID_OPTION, "name=value"));
  EXPECT_TRUE(Fails(create("blnak=0"), TREADLE_INVALID_OPTION, "blnak"));
}

TEST(CApi, ReportsBadArguments) {
  const Loss loss = Create({"blank=0"});
  const auto refused = [&](const auto& spoil, const char* words) {
    Utterance utterance;
    spoil(utterance);
    return Fails(utterance.Run(loss.get()), TREADLE_INVALID_ARGUMENT, words);
  };
  EXPECT_TRUE(refused([](Utterance& u) { u.frames = 4; }, "utterance 0"));
  EXPECT_TRUE(refused([](Utterance& u) { u.batch.logits.data = nullptr; }, "logits is NULL"));
  EXPECT_TRUE(refused([](Utterance& u) { u.batch.targets.rank = 9; }, "targets has rank 9"));
  EXPECT_TRUE(refused([](Utterance& u) { u.batch.targets.dtype = 77; }, "dtype 77"));
  EXPECT_TRUE(refused([](Utterance& u) { u.batch.logits.shape[1] = -3; }, "shape"));
  EXPECT_TRUE(refused([](Utterance& u) { u.batch.logits = {}; }, "either logits or"));
  EXPECT_TRUE(refused([](Utterance& u) { u.batch.dropout = 0.5; }, "without an encoder"));
  EXPECT_TRUE(refused([](Utterance& u) { u.batch.lm_only_scale = 0.5; }, "without am"));
  EXPECT_TRUE(refused([](Utterance& u) { u.batch.band_width = 2; }, "no begin"));
  EXPECT_TRUE(refused([](Utterance& u) { u.batch.band_end = u.batch.targets; }, "no begin"));
  EXPECT_TRUE(Fails(Utterance().Run(nullptr), TREADLE_INVALID_ARGUMENT, "loss is NULL"));
  const treadle_context absent{.cuda = 1, .device = 1000};
  EXPECT_EQ(treadle_synchronize(&absent), TREADLE_FAILED);
}

TEST(CApi, ReturnsTheCallersScratchEvenWhenItRunsOut) {
  struct Pool {
    int allowed = 0;
    int live = 0;
  } pool;
  const treadle_context context{.allocate = [](void* data, size_t bytes) -> void* {
                                  Pool& state = *static_cast<Pool*>(data);
                                  if (state.allowed-- <= 0) return nullptr;
                                  ++state.live;
                                  return std::memset(std::aligned_alloc(64, (bytes + 63) / 64 * 64),
                                                     0xff, bytes);
                                },
                                .release =
                                    [](void* data, void* block, size_t /*bytes*/) {
                                      --static_cast<Pool*>(data)->live;
                                      std::free(block);
                                    },
                                .pool = &pool};
  const Loss loss = Create({"blank=0"});
  Utterance utterance;
  int allowed = 0;
  for (treadle_status status = TREADLE_OUT_OF_MEMORY; status != TREADLE_OK; ++allowed) {
    ASSERT_EQ(status, TREADLE_OUT_OF_MEMORY) << treadle_last_error();
    pool.allowed = allowed;
    status = utterance.Run(loss.get(), &context);
    EXPECT_EQ(pool.live, 0);
  }
  EXPECT_GT(allowed, 1);
  EXPECT_NEAR(utterance.value, 7.050641, 1e-5);
}

TEST(CApi, ThreadsShareALossAndKeepTheirOwnMessages) {
  const Loss loss = Create({"blank=0"});
  std::vector<std::jthread> threads(4);
  for (int label = 100; std::jthread & thread : threads) {
    thread = std::jthread([&loss, bad = label++] {
      for (int repeat = 0; repeat < 20; ++repeat) {
        Utterance utterance;
        EXPECT_EQ(utterance.Run(loss.get()), TREADLE_OK);
        EXPECT_NEAR(utterance.value, 7.050641, 1e-5);
        utterance.targets[1] = bad;
        EXPECT_TRUE(Fails(utterance.Run(loss.get()), TREADLE_INVALID_ARGUMENT,
                          std::to_string(bad).c_str()));
      }
    });
  }
}

}  // namespace
