#include "model/tensor_table.h"

#include <cmath>
#include <functional>
#include <numeric>

#include "model/attention/pathway.h"
#include "model/stream/pathway.h"

namespace depthroute {
namespace {

bool is_present(Bias bias, bool asked_for) { return bias == Bias::always || (bias == Bias::optional && asked_for); }

TensorSpec lookup_table(const char* name, int64_t height, int64_t width, bool is_head) {
  return {.name = name,
          .shape = {height, width},
          .role = TensorRole::backbone,
          .precision = Precision::compute,
          .decays = true,
          .only_looked_up = !is_head};
}

void add_norm(std::vector<TensorSpec>& table, const ModelConfig& config, const StreamPathway& stream,
              const std::string& module) {
  if (stream.replaces_norms()) return;
  table.push_back({module + ".weight", {config.width}, TensorRole::backbone, {1}});
  if (config.traits().layer_norm) table.push_back({module + ".bias", {config.width}, TensorRole::backbone, {0}});
}

// Projections of one input, which one matmul computes together.
struct JointProjection {
  struct Part {
    const char* module;
    int64_t outputs;  // 0 if the layer lacks it
  };
  std::vector<Part> parts;
  int64_t inputs;
  bool biased;
  double spread = 1;
};

void add_projection(std::vector<TensorSpec>& table, int64_t layer, const JointProjection& projection) {
  std::vector<TensorSpec> biases;
  for (const auto& [module, outputs] : projection.parts) {
    if (outputs == 0) continue;
    const std::string name = layer_tensor(layer, module);
    const bool follows = !biases.empty();
    table.push_back({.name = name + ".weight",
                     .shape = {outputs, projection.inputs},
                     .role = TensorRole::backbone,
                     .spread = projection.spread,
                     .precision = Precision::compute,
                     .update = Update::by_matrix,
                     .decays = true,
                     .follows_previous = follows});
    biases.push_back({.name = name + ".bias",
                      .shape = {outputs},
                      .role = TensorRole::backbone,
                      .start = {0},
                      .follows_previous = follows});
  }
  if (projection.biased) table.insert(table.end(), biases.begin(), biases.end());
}

void add_layer(std::vector<TensorSpec>& table, const ModelConfig& config, const StreamPathway& stream,
               const AttentionPathway& attention, int64_t layer) {
  const BackboneTraits& traits = config.traits();
  const int64_t queries = config.heads * config.head_width;
  const int64_t keys = attention.projects_keys(layer) ? config.kv_heads * config.head_width : 0;
  const int64_t values = attention.projects_values(layer) ? config.kv_heads * config.head_width : 0;
  const int64_t gates = traits.gated_mlp ? config.ffn : 0;
  const bool qkv_bias = is_present(traits.qkv_bias, config.attention_bias);
  const bool output_bias = is_present(traits.output_bias, config.attention_bias);
  const bool mlp_bias = is_present(traits.mlp_bias, config.mlp_bias);
  const double output_spread = traits.damped_outputs ? 1 / std::sqrt(2 * static_cast<double>(config.layers)) : 1;
  const auto head_gain = [&](std::string_view name) {
    table.push_back({layer_tensor(layer, name), {config.head_width}, TensorRole::backbone, {1}});
  };

  add_norm(table, config, stream, layer_tensor(layer, "input_layernorm"));
  add_projection(table, layer,
                 {{{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", values}},
                  config.width,
                  qkv_bias});
  if (traits.qk_norm) head_gain("self_attn.q_norm.weight");
  if (traits.qk_norm && keys > 0) head_gain("self_attn.k_norm.weight");
  add_projection(table, layer, {{{"self_attn.o_proj", config.width}}, queries, output_bias, output_spread});

  add_norm(table, config, stream, layer_tensor(layer, "post_attention_layernorm"));
  add_projection(table, layer, {{{"mlp.gate_proj", gates}, {"mlp.up_proj", config.ffn}}, config.width, mlp_bias});
  add_projection(table, layer, {{{"mlp.down_proj", config.width}}, config.ffn, mlp_bias, output_spread});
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
  table.push_back(lookup_table(kEmbeddingTensor, config.vocab, config.width, /*is_head=*/config.tied));
  if (config.traits().learned_positions) {
    table.push_back(lookup_table(kPositionsTensor, config.max_positions, config.width, /*is_head=*/false));
  }
  for (int64_t layer = 0; layer < config.layers; ++layer) add_layer(table, config, *stream, *attention, layer);
  add_norm(table, config, *stream, "model.norm");
  if (!config.tied) table.push_back(lookup_table(kHeadTensor, config.vocab, config.width, /*is_head=*/true));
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
