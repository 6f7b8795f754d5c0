#include "model/tensor_table.h"

#include <functional>
#include <numeric>

#include "model/attention/pathway.h"
#include "model/stream/pathway.h"

namespace depthroute {
namespace {

void add_layer(std::vector<TensorSpec>& table, const ModelConfig& config, const AttentionPathway& attention,
               int64_t layer) {
  const auto gain = [&](std::string_view name, int64_t size) {
    table.push_back({layer_tensor(layer, name), {size}, TensorRole::gain, {1}});
  };
  const auto matrix = [&](std::string_view name, int64_t rows, int64_t columns, bool follows_previous = false) {
    table.push_back({layer_tensor(layer, name), {rows, columns}, TensorRole::matrix, {}, follows_previous});
  };
  const int64_t query_width = config.heads * config.head_width;
  const int64_t kv_width = config.kv_heads * config.head_width;

  gain("input_layernorm.weight", config.width);
  matrix("self_attn.q_proj.weight", query_width, config.width);
  if (attention.projects_keys(layer)) matrix("self_attn.k_proj.weight", kv_width, config.width, true);
  if (attention.projects_values(layer)) matrix("self_attn.v_proj.weight", kv_width, config.width, true);
  if (config.has_qk_norm()) {
    gain("self_attn.q_norm.weight", config.head_width);
    if (attention.projects_keys(layer)) gain("self_attn.k_norm.weight", config.head_width);
  }
  matrix("self_attn.o_proj.weight", config.width, query_width);

  gain("post_attention_layernorm.weight", config.width);
  matrix("mlp.gate_proj.weight", config.ffn, config.width);
  matrix("mlp.up_proj.weight", config.ffn, config.width, true);
  matrix("mlp.down_proj.weight", config.width, config.ffn);
}

}  // namespace

int64_t TensorSpec::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string layer_tensor(int64_t layer, std::string_view suffix) {
  return ("model.layers." + std::to_string(layer) + ".").append(suffix);
}

std::vector<TensorSpec> tensor_table(const ModelConfig& config) {
  const std::unique_ptr<StreamPathway> stream = make_stream_pathway(config);
  const std::unique_ptr<AttentionPathway> attention = make_attention_pathway(config);
  std::vector<TensorSpec> table;
  table.push_back({"model.embed_tokens.weight", {config.vocab, config.width}, TensorRole::matrix});
  for (int64_t layer = 0; layer < config.layers; ++layer) add_layer(table, config, *attention, layer);
  table.push_back({"model.norm.weight", {config.width}, TensorRole::gain, {1}});
  if (!config.tied) table.push_back({"lm_head.weight", {config.vocab, config.width}, TensorRole::matrix});
  for (const std::vector<TensorSpec>& added : {stream->tensors(), attention->tensors()}) {
    table.insert(table.end(), added.begin(), added.end());
  }
  return table;
}

int64_t count_parameters(const ModelConfig& config) {
  int64_t count = 0;
  for (const TensorSpec& spec : tensor_table(config)) count += spec.elements();
  return count;
}

int64_t cached_elements_per_token(const ModelConfig& config) {
  const std::unique_ptr<AttentionPathway> attention = make_attention_pathway(config);
  int64_t buffers = 0;
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    buffers += (attention->projects_keys(layer) ? 1 : 0) + (attention->projects_values(layer) ? 1 : 0);
  }
  return buffers * config.kv_heads * config.head_width;
}

}  // namespace depthroute
