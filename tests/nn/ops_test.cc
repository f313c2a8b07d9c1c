// The operations against naive double-precision twins, on every backend and in both dtypes.
#include <hwy/targets.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "tests/nn/helpers.h"
#include "treadle/base/error.h"
#include "treadle/nn/layers.h"

namespace treadle::testing {
namespace {

using nn::Nonlinearity;
using nn::Tape;
using nn::Variable;

class OpsTest : public NnTest {
 protected:
  // Runs `check(parameters, tolerance)` in both dtypes, and on the CPU with each instruction set.
  template <class Check>
  void InEveryMode(const Check& check) {
    for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
      const bool all = GetParam() == "cpu" && dtype == DType::kFloat32;
      for (const int64_t off : {int64_t{0}, int64_t{HWY_AVX2} - 1, int64_t{HWY_EMU128} - 1}) {
        if (off != 0 && !all) continue;
        SCOPED_TRACE(std::string(NameOf(dtype)) + ", targets off: " + std::to_string(off));
        hwy::DisableTargets(off);
        nn::Parameters parameters(backend(), {.dtype = dtype});
        check(parameters, dtype == DType::kFloat32 ? 2e-5 : 2e-2);
        hwy::DisableTargets(0);
      }
    }
  }

  Values Draw(int64_t count) { return Rounded(random_.Normal(count, 1), DType::kBFloat16); }

  // Runs the backward pass with `upstream` as the gradient of `y`.
  static void Pull(Tape& tape, const Variable& y, const Values& upstream) {
    const Tensor given = tape.Input(ViewOf(upstream.data(), y.value.shape)).value;
    const auto backward = [&tape, given, dy = y.gradient](const Tensor&) { tape.Add(dy, given); };
    tape.Backward(tape.Record(tape.Zeros({1}, DType::kFloat32), {y.gradient}, backward));
  }

  Random random_{7};
};

struct NaiveAttention {
  Values out;
  Values weights;
  Values gradient;

  NaiveAttention(const Values& qkv, const Values& upstream, const nn::Packing& packing,
                 const nn::AttentionOptions& o)
      : out(upstream.size()),
        weights(int64_t{packing.size()} * o.heads * packing.longest() * packing.longest()),
        gradient(qkv.size()) {
    for (int b = 0; b < packing.size(); ++b) {
      for (int h = 0; h < o.heads; ++h) {
        for (int i = 0; i < packing.length(b); ++i) Query(qkv, upstream, packing, o, b, h, i);
      }
    }
  }

  void Query(const Values& qkv, const Values& upstream, const nn::Packing& packing,
             const nn::AttentionOptions& o, int b, int h, int i) {
    const int width = o.heads * (2 * o.key_width + o.value_width);
    const int query = (packing.begin(b) + i) * width + h * o.key_width;
    const int key = packing.begin(b) * width + (o.heads + h) * o.key_width;
    const int value = packing.begin(b) * width + 2 * o.heads * o.key_width + h * o.value_width;
    const int result = ((packing.begin(b) + i) * o.heads + h) * o.value_width;
    const int first = std::max(0, i - o.window.left);
    const int end = std::min(packing.length(b), i + o.window.right + 1);
    const double scale = o.scale.value_or(1 / std::sqrt(o.key_width));
    double* p = &weights[(int64_t{b * o.heads + h} * packing.longest() + i) * packing.longest()];
    const auto dot = [&](const double* a, int at, int count) {
      return std::inner_product(a, a + count, &qkv[at], 0.0);
    };
    for (int j = first; j < end; ++j) {
      p[j] = std::exp(scale * dot(&qkv[query], key + j * width, o.key_width));
    }
    const double sum = std::accumulate(p + first, p + end, 0.0);
    double mean = 0;
    for (int j = first; j < end; ++j) {
      p[j] /= sum;
      mean += p[j] * dot(&upstream[result], value + j * width, o.value_width);
    }
    for (int j = first; j < end; ++j) {
      for (int d = 0; d < o.value_width; ++d) {
        out[result + d] += p[j] * qkv[value + j * width + d];
        gradient[value + j * width + d] += p[j] * upstream[result + d];
      }
      const double slope =
          scale * p[j] * (dot(&upstream[result], value + j * width, o.value_width) - mean);
      for (int d = 0; d < o.key_width; ++d) {
        gradient[query + d] += slope * qkv[key + j * width + d];
        gradient[key + j * width + d] += slope * qkv[query + d];
      }
    }
  }
};

TEST_P(OpsTest, AttentionMatchesItsDefinition) {
  const std::vector<std::pair<nn::Packing, nn::AttentionOptions>> cases = {
      {{5, 0, 1, 70}, {.heads = 5, .key_width = 8, .value_width = 8}},
      {{17, 66}, {.heads = 2, .key_width = 64, .value_width = 64, .window = nn::kCausal}},
      {{9, 33}, {.heads = 3, .key_width = 3, .value_width = 21, .window = {2, 5}, .scale = -0.5F}},
      {{300, 7}, {.heads = 1, .key_width = 16, .value_width = 2, .window = {20, 3}}},
      {{4}, {.heads = 1, .key_width = 1, .value_width = 1, .window = {0, 0}}},
      {{0}, {.heads = 2, .key_width = 4, .value_width = 4}}};
  for (const auto& test : cases) {
    const nn::Packing& packing = test.first;
    const nn::AttentionOptions& options = test.second;
    const Shape shape = {packing.rows(),
                         int64_t{options.heads} * (2 * options.key_width + options.value_width)};
    SCOPED_TRACE(ToString(shape));
    const Values qkv = Draw(shape.elements());
    const Values upstream = Draw(shape[0] * options.heads * options.value_width);
    const NaiveAttention expected(qkv, upstream, packing, options);
    InEveryMode([&](const nn::Parameters& parameters, double tolerance) {
      Tape tape(parameters, {.training = true});
      const Variable x = tape.Watch(ViewOf(qkv.data(), shape));
      Tensor weights;
      const Variable out = Attend(tape, {x, packing}, options, &weights);
      Pull(tape, out, upstream);
      EXPECT_TRUE(Close(Read(out.value), expected.out, tolerance));
      EXPECT_TRUE(Close(Read(weights), expected.weights, 2e-5));
      EXPECT_TRUE(Close(Read(x.gradient->tensor), expected.gradient, tolerance));
    });
  }
}

TEST_P(OpsTest, CudnnMatchesTheComposedAttention) {
  const nn::Parameters parameters(backend(), {.dtype = DType::kBFloat16});
  const nn::Packing packing = {37, 0, 150, 1};
  for (const auto& [key_width, value_width] : {std::pair(8, 8), {64, 64}, {32, 16}}) {
    nn::AttentionOptions options = {.heads = 2, .key_width = key_width, .value_width = value_width};
    const Shape shape = {packing.rows(), int64_t{2} * (2 * key_width + value_width)};
    const Values qkv = Draw(shape.elements());
    const Values upstream = Draw(shape[0] * 2 * value_width);
    const auto run = [&] {
      Tape tape(parameters, {.training = true});
      const Variable x = tape.Watch(ViewOf(qkv.data(), shape));
      const Variable out = Attend(tape, {x, packing}, options);
      Pull(tape, out, upstream);
      return std::pair(Read(out.value), Read(x.gradient->tensor));
    };
    const auto composed = run();
    options.cudnn = true;
    if (emulated()) {
      EXPECT_REFUSED(run(), Error, "built without cuDNN");
      return;
    }
    const auto fused = run();
    EXPECT_TRUE(Close(fused.first, composed.first, 2e-2));
    EXPECT_TRUE(Close(fused.second, composed.second, 2e-2));
  }
}

TEST_P(OpsTest, AttentionMatchesTheWorkedSentence) {
  const auto file = nlohmann::json::parse(std::ifstream(TREADLE_TEST_DATA "/attention.json"));
  const auto flat = [](const nlohmann::json& rows) {
    Values values;
    for (const auto& row : rows) values.insert(values.end(), row.begin(), row.end());
    return values;
  };
  ASSERT_EQ(file["heads"].size(), 3);
  for (const auto& head : file["heads"]) {
    Values matrix;  // [6, 2 + 2 + 4]
    for (int i = 0; i < 6; ++i) {
      for (const char* part : {"wq", "wk", "wv"}) {
        matrix.insert(matrix.end(), head[part][i].begin(), head[part][i].end());
      }
    }
    nn::Parameters parameters(backend(), {.dtype = DType::kFloat32});
    const nn::Linear project(parameters, "qkv", 6, 8, false);
    parameters.Set("qkv.weight", ViewOf(matrix.data(), {6, 8}).Transposed());
    Tape tape(parameters);
    const Variable qkv = project(tape, tape.Input(ViewOf(flat(file["vectors"]).data(), {7, 6})));
    Tensor weights;
    const Variable out = Attend(tape, {qkv, {7}}, {1, 2, 4, nn::kCausal}, &weights);
    EXPECT_TRUE(Near(Read(weights), flat(head["weights"]), 1e-6));
    EXPECT_TRUE(Near(Read(out.value), flat(head["outputs"]), 1e-6));
  }
}

TEST_P(OpsTest, AffineMatchesItsDefinition) {
  for (const Shape& size : {Shape{1, 300, 70}, Shape{7, 3, 1}, Shape{45, 1, 127}, Shape{530, 33, 9},
                            Shape{40, 264, 264}, Shape{0, 4, 4}}) {
    SCOPED_TRACE(ToString(size));
    const int64_t rows = size[0];
    const int64_t in = size[1];
    const int64_t out = size[2];
    const Values x = Draw(rows * in);
    const Values w = Draw(out * in);
    const Values b = Draw(out);
    const Values dy = Draw(rows * out);
    Values y(dy.size());
    Values dx(x.size());
    Values dw(w.size());
    Values db(b.size());
    for (int64_t at = 0; at < rows * out; ++at) {
      y[at] = b[at % out];
      db[at % out] += dy[at];
      for (int64_t k = 0; k < in; ++k) {
        y[at] += x[at / out * in + k] * w[at % out * in + k];
        dx[at / out * in + k] += dy[at] * w[at % out * in + k];
        dw[at % out * in + k] += dy[at] * x[at / out * in + k];
      }
    }
    InEveryMode([&](nn::Parameters& parameters, double tolerance) {
      const nn::Linear layer(parameters, "layer", in, out);
      parameters.Set("layer.weight", ViewOf(w.data(), {out, in}));
      parameters.Set("layer.bias", ViewOf(b.data(), {out}));
      Tape tape(parameters, {.training = true});
      const Variable input = tape.Watch(ViewOf(x.data(), {rows, in}));
      const Variable result = layer(tape, input);
      Pull(tape, result, dy);
      EXPECT_TRUE(Close(Read(result.value), y, tolerance));
      EXPECT_TRUE(Close(Read(input.gradient->tensor), dx, tolerance));
      EXPECT_TRUE(Close(Read(layer.weight.gradient->tensor), dw, 2e-5));
      EXPECT_TRUE(Close(Read(layer.bias.gradient->tensor), db, 2e-5));
    });
  }
}

TEST_P(OpsTest, LayerNormMatchesItsDefinition) {
  for (const Shape& shape : {Shape{900, 40}, Shape{3, 277}}) {
    const int64_t width = shape[1];
    const Values x = Draw(shape.elements());
    const Values dy = Draw(shape.elements());
    const Values gain = Draw(width);
    Values y(x.size());
    Values dx = dy;  // The residual's share.
    Values d_gain(width);
    for (int64_t at = 0; at < shape.elements(); at += width) {
      const auto mean = [&](auto term) {
        double sum = 0;
        for (int i = 0; i < width; ++i) sum += term(i);
        return sum / static_cast<double>(width);
      };
      const double centre = mean([&](int i) { return x[at + i]; });
      const double spread =
          std::sqrt(mean([&](int i) { return std::pow(x[at + i] - centre, 2); }) + 1e-5);
      const auto normal = [&](int i) { return (x[at + i] - centre) / spread; };
      const double shift = mean([&](int i) { return dy[at + i] * gain[i]; });
      const double tilt = mean([&](int i) { return dy[at + i] * gain[i] * normal(i); });
      for (int i = 0; i < width; ++i) {
        y[at + i] = x[at + i] + normal(i) * gain[i];
        dx[at + i] += (dy[at + i] * gain[i] - shift - normal(i) * tilt) / spread;
        d_gain[i] += dy[at + i] * normal(i);
      }
    }
    InEveryMode([&](nn::Parameters& parameters, double tolerance) {
      const nn::LayerNorm norm(parameters, "norm", width);
      parameters.Set("norm.weight", ViewOf(gain.data(), {width}));
      Tape tape(parameters, {.training = true});
      const Variable input = tape.Watch(ViewOf(x.data(), shape));
      const Variable result = Add(tape, norm(tape, input), input);
      Pull(tape, result, dy);
      EXPECT_TRUE(Close(Read(result.value), y, tolerance));
      EXPECT_TRUE(Close(Read(input.gradient->tensor), dx, tolerance));
      EXPECT_TRUE(Close(Read(norm.weight.gradient->tensor), d_gain, 2e-5));
    });
  }
}

TEST_P(OpsTest, NonlinearitiesMatchTheirDefinitions) {
  const std::vector<std::pair<Nonlinearity, double (*)(double)>> functions = {
      {Nonlinearity::kIdentity, [](double x) { return x; }},
      {Nonlinearity::kRelu, [](double x) { return std::max(x, 0.0); }},
      {Nonlinearity::kSilu, [](double x) { return x / (1 + std::exp(-x)); }},
      {Nonlinearity::kTanh, [](double x) { return std::tanh(x); }},
      {Nonlinearity::kSigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
      {Nonlinearity::kSquare, [](double x) { return x * x; }}};
  Values x = Draw(1101);
  x[0] = 200;
  x[1] = -200;
  for (const auto& function : functions) {
    Values y;
    Values slopes;
    for (const double at : x) {
      y.push_back(0.5 * function.second(at));
      slopes.push_back(0.5 * (function.second(at + 1e-7) - function.second(at - 1e-7)) / 2e-7);
    }
    InEveryMode([&](const nn::Parameters& parameters, double tolerance) {
      Tape tape(parameters, {.training = true});
      const Variable input = tape.Watch(ViewOf(x.data(), {367, 3}));
      const Variable result = Pointwise(tape, input, {function.first, 0.5F});
      tape.Backward(result);
      EXPECT_TRUE(Near(Read(result.value), y, 1e-6, tolerance));
      EXPECT_TRUE(Near(Read(input.gradient->tensor), slopes, 1e-6, tolerance));
    });
  }
}

TEST_P(OpsTest, DropoutDependsOnSeedStepAndOrderAlone) {
  const Values ones(40000, 1);
  const nn::Parameters parameters(backend());
  const auto masks = [&](const nn::TapeOptions& options) {
    Tape tape(parameters, options);
    const Variable x = tape.Watch(ViewOf(ones.data(), {5000, 8}));
    const Variable first = nn::Dropout(tape, x, 0.75);
    const Variable second = nn::Dropout(tape, x, 0.75);
    if (options.training) {
      tape.Backward(second);
      EXPECT_EQ(Read(x.gradient->tensor), Read(second.value));
    }
    return std::pair(Read(first.value), Read(second.value));
  };
  const auto [first, second] = masks({true, 1, 5});
  EXPECT_NEAR(std::ranges::count(first, 4.0), 10000, 400);
  EXPECT_EQ(std::ranges::count(first, 4.0) + std::ranges::count(first, 0.0), 40000);
  EXPECT_NEAR(std::inner_product(first.begin(), first.end(), second.begin(), 0.0) / 16, 2500, 250);
  EXPECT_EQ(masks({true, 1, 5}).first, first);
  EXPECT_NE(masks({true, 1, 6}).first, first);
  EXPECT_NE(masks({true, 2, 5}).first, first);
  EXPECT_EQ(masks({false, 1, 5}).first, ones);
}

// A row of Rank()'s result, by sorting.
Values SortedRanking(std::span<const double> row, const nn::RankOptions& options, int pick) {
  std::vector<int> order;
  double sum = 0;
  for (int column = 0; column < options.end; ++column) {
    if (column >= options.gap_begin && column < options.gap_end) continue;
    sum += std::exp(row[column]);
    if (row[column] > -kInf) order.push_back(column);
  }
  std::ranges::stable_sort(order, std::greater(), [&](int column) { return row[column]; });
  order.resize(options.count, -1);
  Values expected = {std::log(sum), row[pick]};
  for (const int column : order) expected.push_back(column < 0 ? -kInf : row[column]);
  expected.insert(expected.end(), order.begin(), order.end());
  return expected;
}

TEST_P(OpsTest, RankMatchesSorting) {
  InEveryMode([&](nn::Parameters& parameters, double /*tolerance*/) {
    for (const nn::RankOptions options :
         {nn::RankOptions{1, 1, 0, 1}, {4, 3, 1, 2}, {5, 77, 40, 43}, {9, 301, 0, 0}}) {
      const int width = options.end + 2;
      const std::vector<int> picks = {0, width - 1, 1};
      Values x = Draw(int64_t{3} * width);
      for (double& value : x) value = value < -1 ? -kInf : std::round(2 * value);  // Many ties.
      Values expected;
      for (size_t row = 0; row < 3; ++row) {
        const Values one = SortedRanking({&x[row * width], x.size() / 3}, options, picks[row]);
        expected.insert(expected.end(), one.begin(), one.end());
      }
      Tape tape(parameters);
      EXPECT_TRUE(Near(Read(Rank(tape, tape.Input(ViewOf(x.data(), {3, width})), options, picks)),
                       expected, 1e-5));
    }
  });
}

TEST_P(OpsTest, PaddingPackingAndPoolingSkipWhatIsNotThere) {
  const nn::Parameters parameters(backend());
  Tape tape(parameters, {.training = true});
  const Values padded = {1, 3, kNotANumber, kNotANumber, 5, kInf};
  const Variable x = tape.Watch(ViewOf(padded.data(), {3, 2, 1}));
  const nn::Sequences packed = Pack(tape, x, std::vector{2, 0, 1});
  EXPECT_EQ(Read(Pad(tape, packed).value), (Values{1, 3, 0, 0, 5, 0}));
  const Variable means = MeanPool(tape, packed);
  EXPECT_EQ(Read(means.value), (Values{2, 0, 5}));
  tape.Backward(SquaredError(tape, means, tape.Input(ViewOf(Values{1, 1, 1}.data(), {3, 1}))), 0.5);
  EXPECT_EQ(Read(x.gradient->tensor), (Values{0.5, 0.5, 0, 0, 4, 0}));
}

TEST_P(OpsTest, AGradientThatTwoVariablesShareIsNotAddedToInPlace) {
  const nn::Parameters parameters(backend());
  Tape tape(parameters, {.training = true});
  const Variable a = tape.Watch(ViewOf(Values{1, 2}.data(), {1, 2}));
  const Variable b = tape.Watch(ViewOf(Values{3, 4}.data(), {1, 2}));
  const Variable squares = Pointwise(tape, a, {Nonlinearity::kSquare});
  tape.Backward(Add(tape, squares, Add(tape, a, b)));
  EXPECT_EQ(Read(a.gradient->tensor), (Values{3, 5}));
  EXPECT_EQ(Read(b.gradient->tensor), (Values{1, 1}));
}

TEST_P(OpsTest, BadArgumentsAreNamed) {
  nn::Parameters parameters(backend());
  const nn::Linear layer(parameters, "layer", 3, 2);
  Tape tape(parameters, {.training = true});
  const Variable x = tape.Input(ViewOf(Draw(8).data(), {2, 4}));
  EXPECT_REFUSED(layer(tape, x), InvalidArgument, "Affine", "[2, 3]", "[2, 4]");
  EXPECT_REFUSED(layer(tape, {}), InvalidArgument, "Affine", "[]");
  EXPECT_REFUSED(MeanPool(tape, {x, {3}}), InvalidArgument, "2 rows", "sum to 3");
  EXPECT_REFUSED(Attend(tape, {x, {2}}, {2, 1, 1}), InvalidArgument, "4 wide", "2 heads");
  EXPECT_REFUSED(Attend(tape, {x, {2}}, {1, 1, 2, {-1, 0}}), OptionError, "window", "-1");
  EXPECT_REFUSED(Gather(tape, x, std::vector{2}, {1, 4}), InvalidArgument, "row 2", "[0, 2)");
  EXPECT_REFUSED(nn::Dropout(tape, x, 1), OptionError, "dropout is 1");
  EXPECT_REFUSED(nn::Packing({1, -2}), InvalidArgument, "sequence 1", "-2");
  EXPECT_REFUSED(nn::Linear(parameters, "layer", 1, 1), InvalidArgument, "already", "layer.weight");
  EXPECT_REFUSED(nn::Parameters(backend(), {DType::kFloat16}), OptionError, "float16");
  EXPECT_REFUSED(tape.Backward(x), InvalidArgument, "no trainable parameter");
  EXPECT_REFUSED(Tape(parameters).Backward(x), InvalidArgument, "training = true");
}

TREADLE_ON_EVERY_BACKEND(OpsTest);

}  // namespace
}  // namespace treadle::testing
