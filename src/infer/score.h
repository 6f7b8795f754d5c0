#pragma once

#include <functional>
#include <span>

#include "infer/rows.h"
#include "model/model.h"

namespace depthroute {

using ScoreSink = std::function<void(const Row& row, std::span<const float> log_probabilities)>;

// Gives `sink` the log-probability of each token after a row's first, row by row in their order.
void score(const Model& model, std::span<const Row> rows, const ScoreSink& sink);

}  // namespace depthroute
