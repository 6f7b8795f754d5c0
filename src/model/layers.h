#pragma once

// A model's tensors, looked up once and arranged as the forward pass uses them.

#include <vector>

#include <optional>

#include "model/weights.h"
#include "ops/heads/heads.h"
#include "ops/norm/norm.h"

namespace depthroute {

// One matmul for all the projections of an input.
struct Projection {
  ops::Weight weight;
  ops::Tensors biases;  // one for each of the weight's parts, or none

  // Undefined if there is none.
  at::Tensor bias() const;
  at::Tensor operator()(const at::Tensor& input) const;
  // With an input for each of the weight's parts.
  at::Tensor by_part(const ops::Tensors& inputs) const;
};

struct Layer {
  ops::Norm attention_norm;
  Projection queries_keys_values;
  ops::HeadLayout heads;
  Projection output;
  ops::Norm mlp_norm;
  Projection up;  // after the gate, if there is one
  Projection down;
};

struct Layers {
  Layers(const ModelConfig& config, const Weights& weights, const Placement& placement);

  ops::Weight embedding;
  std::optional<ops::Weight> position_table;  // or else RoPE
  at::Tensor rope_frequencies;                // undefined with that table
  std::vector<Layer> all;
  ops::Norm final_norm;
  ops::Weight head;
};

}  // namespace depthroute
