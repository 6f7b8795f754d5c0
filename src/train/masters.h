#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "model/model.h"
#include "distributed/gradient_reducer.h"
#include "distributed/sharding.h"
#include "distributed/ranks.h"
#include "train/tensor_rates.h"

namespace depthroute {

// A trainable model whose matrices are stored in the placement's type, without values yet. It is what each of several
// ranks computes with.
Model working_model(const ModelConfig& config, const Placement& placement);

// This rank's parts of a model's weights in float32, which the optimizer updates. Where the model holds a tensor in
// float32 itself, the part is a view of that.
class Masters {
 public:
  // Frozen weights stop requiring gradients.
  Masters(const Weights& weights, const TensorRates& rates, Ranks& ranks);

  // One for each of the model's parameters, with the spec of the whole.
  const std::vector<Parameter>& parts() const { return parts_; }

  // Gives the model and the parts the values of the first rank's source.
  void load(const TensorSource& source);

  void before_last_pass();
  // The step's gradient of each part, over all ranks; undefined where it got none. The model keeps none.
  std::vector<at::Tensor> take_gradients();
  // Brings every rank's model up to date with all the parts.
  void publish();

 private:
  std::vector<Parameter> weights_;
  std::vector<Parameter> parts_;
  Ranks* ranks_;
  // A lone rank needs neither.
  std::vector<Bucket> buckets_;
  std::unique_ptr<GradientReducer> reducer_;
};

}  // namespace depthroute
