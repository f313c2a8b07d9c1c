// The network that `treadle train` builds. Stored checkpoints depend on its names and arithmetic.
#pragma once

#include "treadle/model/train_options.h"
#include "treadle/model/transducer.h"

namespace treadle {

/// A lower bound on the weights of its encoder's layers.
inline int64_t LayerWeights(const NetworkOptions& network) {
  return int64_t{network.width} * network.width * network.layers * (network.kernel + 8);
}

/// Its encoder takes the order of frames from convolutions and attends within a window, so it costs
/// time linear in the length and treats every part of a long recording alike.
std::shared_ptr<nn::Transducer> MakeLocalNetwork(nn::Parameters& parameters,
                                                 const NetworkOptions& options, int features,
                                                 int outputs, bool with_predictor, double dropout);

}  // namespace treadle
