// The attention encoder, without positions, learns the area of a point cloud's convex hull.
// Population-based training finds its settings.
#include <filesystem>
#include <limits>
#include <memory>

#include "example.h"
#include "hull_model.h"
#include "treadle/api/open.h"
#include "treadle/base/parallel.h"
#include "treadle/draw/plot.h"
#include "treadle/io/output_file.h"

namespace {

namespace nn = treadle::nn;
using example::Cloud;
using example::kBatch;
using example::Regressor;
using example::Settings;

constexpr int kValidateEvery = 100;
constexpr int kAverageEvery = 5;  // Steps between the weights that a validation averages.
constexpr int kValidationSubset = 1024;
constexpr int kPatience = 1000;  // Steps without a gain, after which a member stops.
constexpr double kGain = 1e-4;
constexpr double kConfidence = 0.8;
constexpr size_t kMostCompared = 10;  // Validations in a t-test.
constexpr size_t kLeastCompared = 5;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

double MeanSquaredError(const std::vector<treadle::Point>& pairs) {
  double sum = 0;
  for (const treadle::Point& pair : pairs) sum += (pair.x - pair.y) * (pair.x - pair.y);
  return std::isnan(sum) ? kInfinity : sum / static_cast<double>(pairs.size());
}

struct Member {
  std::mt19937 random;
  std::unique_ptr<Regressor> model{};
  std::unique_ptr<Regressor> validated{};  // What the last validation scored.
  treadle::Series curve{};
  // Since it last took another's place:
  std::vector<double> validations{};
  double best = kInfinity;
  int last_gain = 0;

  bool Stopped(int step) const { return step - last_gain >= kPatience; }

  void Advance(int step, int end, std::span<const Cloud> training,
               std::span<const Cloud> validation) {
    std::uniform_int_distribution<size_t> pick(0, training.size() - 1);
    for (std::array<const Cloud*, kBatch> batch{}; step < end; ++step) {
      for (const Cloud*& cloud : batch) cloud = &training[pick(random)];
      model->Train(batch);
      if ((end - 1 - step) % kAverageEvery == 0) model->AddToAverage();
    }
    validated = model->TakeAverage();
    const double error = MeanSquaredError(validated->Predict(validation));
    validations.push_back(error);
    curve.points.push_back({static_cast<double>(end), error});
    if (error < best - kGain) std::tie(best, last_gain) = std::pair(error, end);
  }

  bool LosesTo(const Member& rival) const {
    const size_t count = std::min({validations.size(), rival.validations.size(), kMostCompared});
    return count >= kLeastCompared &&
           example::ConfidenceLarger(std::span(validations).last(count),
                                     std::span(rival.validations).last(count)) > kConfidence;
  }

  void Follow(const Member& rival, int step) {
    const Settings settings = rival.model->settings().Perturbed(random);
    model = rival.model->Clone(settings, random());
    validations.clear();
    best = kInfinity;
    last_gain = step;
  }
};

// Each member meets a random rival. Returns how many lost.
int Compete(std::vector<Member>& members, int step) {
  int losers = 0;
  for (size_t i = 0; members.size() > 1 && i < members.size(); ++i) {
    const size_t ahead = 1 + members[i].random() % (members.size() - 1);
    const Member& rival = members[(i + ahead) % members.size()];
    if (!members[i].LosesTo(rival)) continue;
    members[i].Follow(rival, step);
    ++losers;
  }
  return losers;
}

// Returns the model that had the best validation.
std::unique_ptr<Regressor> Train(std::vector<Member>& members, int steps,
                                 std::span<const Cloud> training,
                                 std::span<const Cloud> validation) {
  std::unique_ptr<Regressor> champion;
  double record = kInfinity;
  for (int step = 0, end = 0; step < steps; step = end) {
    end = step + std::min(kValidateEvery, steps - step);
    std::vector<Member*> running;
    for (Member& member : members) {
      if (!member.Stopped(step)) running.push_back(&member);
    }
    if (running.empty()) break;
    treadle::ParallelFor(std::ssize(running), [&](int64_t i, int /*thread*/) {
      running[i]->Advance(step, end, training, validation);
    });
    for (Member* member : running) {
      if (champion && member->validations.back() >= record) continue;
      record = member->validations.back();
      champion = std::move(member->validated);
    }
    std::printf("step %5d  best validation MSE %.4f  training %zu  replaced %d\n", end, record,
                running.size(), Compete(members, end));
    std::fflush(stdout);
  }
  return champion;
}

void Run(const example::Flags& flags) {
  const int population = example::Count(flags, "population", 1);
  const int steps = example::Count(flags, "steps", 1);
  std::mt19937 random(example::Count(flags, "seed", 0));
  const treadle::Device device = treadle::FindDevice(flags.at("device"));
  const std::filesystem::path folder = flags.at("output");
  std::filesystem::create_directories(folder);
  treadle::OutputFile curves_file(folder / "hull_validation.svg");
  treadle::OutputFile areas_file(folder / "hull_areas.svg");

  const std::vector<Cloud> training = example::DrawClouds(80000, random);
  const std::vector<Cloud> validation = example::DrawClouds(10000, random);
  const std::vector<Cloud> test = example::DrawClouds(10000, random);
  const Settings fixed = {{.learning_rate = 3e-3, .beta2 = 0.99}};
  double total_area = 0;
  for (const Cloud& cloud : training) total_area += cloud.area;
  std::vector<Member> members;
  for (int i = 0; i < population; ++i) {
    Settings settings = population == 1 ? fixed : Settings::Draw(random);
    settings.adamw.clip_norm = 5;
    settings.adamw.warmup_steps = steps / 30;
    settings.adamw.total_steps = steps;
    members.push_back(
        {std::mt19937(random()), std::make_unique<Regressor>(device, settings, random())});
    members.back().model->Centre(static_cast<float>(total_area / std::ssize(training)));
  }
  const auto best = Train(members, steps, training, std::span(validation).first(kValidationSubset));

  treadle::Plot curves = {"Validation error of each member", {"step"}, {"MSE", /*log=*/true}};
  for (const Member& member : members) curves.series.push_back(member.curve);
  curves_file.Write(PlotSvg(curves));
  curves_file.Commit();
  const std::vector<treadle::Point> pairs = best->Predict(test);
  const double largest = std::ranges::max(test, {}, &Cloud::area).area;
  areas_file.Write(
      treadle::PlotSvg({"Hull areas of the test clouds",
                        {"true area"},
                        {"predicted area"},
                        {{"clouds", pairs, treadle::Mark::kDots},
                         {"exact", {{0, 0}, {largest, largest}}, treadle::Mark::kDashes}}}));
  areas_file.Commit();

  const nn::AdamWOptions& adamw = best->settings().adamw;
  std::printf(
      "best settings: learning rate %.2g, weight decay %.2g, epsilon %.2g, betas %.6g and "
      "%.6g, dropout %.2g\n",
      adamw.learning_rate, adamw.weight_decay, adamw.epsilon, adamw.beta1, adamw.beta2,
      best->settings().dropout);
  std::printf("plots: hull_validation.svg and hull_areas.svg in %s\n", folder.c_str());
  std::printf("test MSE %.5f\n", MeanSquaredError(pairs));
}

}  // namespace

int main(int argc, char** argv) {
  return example::Main(
      argc, argv,
      "Learns the area of a point cloud's convex hull. A population of 1 has good fixed settings.",
      {{"population", "16"},
       {"steps", "10001"},
       {"seed", "0"},
       {"output", "."},
       {"device", "auto"}},
      Run);
}
