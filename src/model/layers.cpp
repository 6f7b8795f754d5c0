#include "model/layers.h"

#include <utility>

#include "model/rope.h"
#include "ops/bias/bias.h"
#include "ops/linear/linear.h"

namespace depthroute {
namespace {

ops::Norm norm_of(const std::string& module, const ModelConfig& config, const Weights& weights, at::ScalarType dtype) {
  return {.gain = weights.find(module + ".weight"),
          .eps = config.eps,
          .dtype = dtype,
          .centered = config.traits().layer_norm,
          .bias = weights.find(module + ".bias"),
          .output_stays = true};
}

Layer layer_of(int64_t layer, const ModelConfig& config, const Weights& weights, const Placement& placement) {
  const auto find = [&](std::string_view name) { return weights.find(layer_tensor(layer, name)); };
  const auto kv_heads = [&](std::string_view name) { return find(name).defined() ? config.kv_heads : 0; };
  const auto projection = [&](const std::vector<std::string>& modules) {
    Projection result;
    for (const std::string& module : modules) {
      if (find(module + ".weight").defined()) result.weight = weights.matrix(layer_tensor(layer, module + ".weight"));
      if (const at::Tensor bias = find(module + ".bias"); bias.defined()) result.biases.push_back(bias);
    }
    return result;
  };
  return {
      .attention_norm = norm_of(layer_tensor(layer, "input_layernorm"), config, weights, placement.dtype),
      .queries_keys_values = projection({"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}),
      .heads = {.query_heads = config.heads,
                .key_heads = kv_heads("self_attn.k_proj.weight"),
                .value_heads = kv_heads("self_attn.v_proj.weight"),
                .head_width = config.head_width,
                .query_gain = find("self_attn.q_norm.weight"),
                .key_gain = find("self_attn.k_norm.weight"),
                .eps = config.eps},
      .output = projection({"self_attn.o_proj"}),
      .mlp_norm = norm_of(layer_tensor(layer, "post_attention_layernorm"), config, weights, placement.dtype),
      .up = projection({"mlp.gate_proj", "mlp.up_proj"}),
      .down = projection({"mlp.down_proj"}),
  };
}

}  // namespace

at::Tensor Projection::bias() const {
  if (biases.empty()) return {};
  return biases.size() == 1 ? biases[0] : ops::join_rows(biases);
}

at::Tensor Projection::operator()(const at::Tensor& input) const {
  return ops::add_bias(ops::linear(input, weight), bias());
}

at::Tensor Projection::by_part(const ops::Tensors& inputs) const {
  return ops::add_bias(ops::linear_by_part(inputs, weight), bias());
}

Layers::Layers(const ModelConfig& config, const Weights& weights, const Placement& placement)
    : embedding(weights.matrix(kEmbeddingTensor)),
      final_norm(norm_of("model.norm", config, weights, placement.dtype)),
      head(config.tied ? embedding : weights.matrix(kHeadTensor)) {
  if (config.traits().learned_positions) {
    position_table = weights.matrix(kPositionsTensor);
  } else {
    rope_frequencies = depthroute::rope_frequencies(config.rope, config.head_width).to(placement.device);
  }
  for (int64_t layer = 0; layer < config.layers; ++layer) all.push_back(layer_of(layer, config, weights, placement));
}

}  // namespace depthroute
