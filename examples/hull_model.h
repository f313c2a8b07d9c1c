// The network of convex_hull.cc, with its optimiser.
#pragma once

#include <map>
#include <memory>

#include "hull_data.h"
#include "population.h"
#include "treadle/api/open.h"
#include "treadle/draw/plot.h"
#include "treadle/model/encoder.h"

namespace example {

namespace nn = treadle::nn;

inline constexpr int kBatch = 32;

// Each has a backend of its own, so that threads can train several at once.
class Regressor {
 public:
  Regressor(treadle::Device device, const Settings& settings, uint64_t seed)
      : settings_(settings),
        seed_(seed),
        backend_(treadle::OpenBackend({.device = device})),
        parameters_(*backend_, {.dtype = treadle::DType::kFloat32, .seed = seed}),
        encoder_(parameters_, "encoder",
                 {.features = 2,
                  .width = 32,
                  .layers = 3,
                  .heads = 4,
                  .feed_forward = 32,
                  .positions = false,
                  .attention_bias = false,
                  .final_norm = false,
                  .dropout = settings.dropout}),
        head_(parameters_, "head", 32, 1),
        optimiser_(parameters_, settings.adamw) {
    // Layer norm hides a vector's length. Beside a larger bias, the points that matter, far from
    // the centre, still differ in direction.
    auto bias = treadle::ToVector<float>(*backend_, parameters_.at("encoder.input.bias").value);
    for (float& value : bias) value *= 3;
    parameters_.Set("encoder.input.bias", treadle::ViewOf(bias.data(), {std::ssize(bias)}));
  }

  const Settings& settings() const { return settings_; }

  /// Starts the prediction at the mean, which the encoder then need not learn to carry.
  void Centre(float mean_area) { parameters_.Set("head.bias", treadle::ViewOf(&mean_area, {1})); }

  /// The same weights and optimiser state, under other settings.
  std::unique_ptr<Regressor> Clone(const Settings& settings, uint64_t seed) const {
    auto clone = std::make_unique<Regressor>(backend_->device(), settings, seed);
    clone->parameters_.Restore(parameters_.State());
    clone->optimiser_.Restore(optimiser_.State(), optimiser_.steps());
    return clone;
  }

  void Train(std::span<const Cloud* const> batch) {
    std::vector<float> areas;
    for (const Cloud* cloud : batch) areas.push_back(cloud->area);
    nn::Tape tape(parameters_, {.training = true, .seed = seed_, .step = optimiser_.steps()});
    const nn::Variable targets = tape.Input(treadle::ViewOf(areas.data(), {std::ssize(areas), 1}));
    tape.Backward(SquaredError(tape, Forward(tape, batch), targets), 1.0 / kBatch);
    optimiser_.Step();
  }

  void AddToAverage() {
    ++averaged_;
    for (const auto& [name, tensor] : parameters_.State()) {
      const auto values = treadle::ToVector<float>(*backend_, tensor);
      std::vector<float>& mean = average_[name];
      mean.resize(values.size());
      for (size_t i = 0; i < mean.size(); ++i) mean[i] += (values[i] - mean[i]) / averaged_;
    }
  }

  /// A copy with the mean of the weights since the last call. Judged by single weights, a member
  /// with a tiny learning rate looks best just for being less noisy, and the population stalls.
  std::unique_ptr<Regressor> TakeAverage() {
    auto copy = std::make_unique<Regressor>(backend_->device(), settings_, seed_);
    for (const auto& [name, tensor] : parameters_.State()) {
      copy->parameters_.Set(name, treadle::ViewOf(average_.at(name).data(), tensor.shape));
    }
    average_.clear();
    averaged_ = 0;
    return copy;
  }

  /// Each cloud's true and predicted area.
  std::vector<treadle::Point> Predict(std::span<const Cloud> clouds) const {
    std::vector<treadle::Point> pairs;
    while (pairs.size() < clouds.size()) {
      std::vector<const Cloud*> batch;
      for (size_t i = pairs.size(); i < clouds.size() && batch.size() < kBatch; ++i) {
        batch.push_back(&clouds[i]);
      }
      nn::Tape tape(parameters_);
      for (const double area : treadle::ToVector<double>(*backend_, Forward(tape, batch).value)) {
        pairs.push_back({clouds[pairs.size()].area, area});
      }
    }
    return pairs;
  }

 private:
  nn::Variable Forward(nn::Tape& tape, std::span<const Cloud* const> batch) const {
    nn::Packing packing;
    std::vector<Point> points;
    for (const Cloud* cloud : batch) {
      packing.Append(std::ssize(cloud->points));
      points.insert(points.end(), cloud->points.begin(), cloud->points.end());
    }
    const nn::Variable x = tape.Input(treadle::ViewOf(points[0].data(), {packing.rows(), 2}));
    return head_(tape, MeanPool(tape, encoder_.Forward(tape, {x, packing})));
  }

  Settings settings_;
  uint64_t seed_;
  std::unique_ptr<treadle::Backend> backend_;
  nn::Parameters parameters_;
  nn::AttentionEncoder encoder_;
  nn::Linear head_;
  nn::AdamW optimiser_;
  std::map<std::string, std::vector<float>> average_;
  float averaged_ = 0;
};

}  // namespace example
