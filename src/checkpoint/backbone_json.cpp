#include "checkpoint/backbone_json.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "checkpoint/rope_json.h"

namespace depthroute {
namespace {

// The first name is the default. The others mean the same function.
void require_activation(const JsonFields& fields, const char* key, const std::vector<std::string>& names) {
  const auto activation = fields.get_or(key, names.front());
  require(std::ranges::find(names, activation) != names.end(), fields.origin(), ": ", key, " '", activation,
          "' is not supported (supported: ", join(names, ", "), ")");
}

std::optional<SlidingWindow> read_window(const Json& json, const JsonFields& fields, const ModelConfig& config) {
  const bool is_mistral = config.backbone == Backbone::mistral;
  // An absent window has a default width, and a null one none.
  const bool has_width = fields.has("sliding_window") || !json.contains("sliding_window");
  const bool enabled = has_width && (is_mistral || fields.get_or("use_sliding_window", false));
  std::vector<bool> in_layer;
  if (fields.has("layer_types")) {
    require(fields.raw("layer_types").is_array(), fields.origin(), ": layer_types must be a list");
    for (const Json& type : fields.raw("layer_types")) {
      in_layer.push_back(type != "full_attention");
      require(!in_layer.back() || (enabled && type == "sliding_attention"), fields.origin(),
              ": layer_types may hold full_attention and, with a sliding_window in use, sliding_attention");
    }
  } else if (enabled) {
    // Many configs put this past the last layer. A depth out of range is refused later.
    const int64_t first = is_mistral ? 0 : fields.get_or<int64_t>("max_window_layers", 28);
    for (int64_t layer = 0; layer < std::min<int64_t>(config.layers, UINT16_MAX); ++layer)
      in_layer.push_back(layer >= first);
  }
  if (std::ranges::count(in_layer, true) == 0) return std::nullopt;
  return SlidingWindow{fields.get_or<int64_t>("sliding_window", 4096), in_layer};
}

void write_window(const ModelConfig& config, Json& json) {
  const bool is_mistral = config.backbone == Backbone::mistral;
  if (is_mistral) json["sliding_window"] = nullptr;
  if (!config.window) return;
  json["sliding_window"] = config.window->width;
  if (!is_mistral) json["use_sliding_window"] = true;
  if (is_mistral && std::ranges::count(config.window->in_layer, false) == 0) return;
  for (const bool slides : config.window->in_layer)
    json["layer_types"].push_back(slides ? "sliding_attention" : "full_attention");
}

void read_llama_family(const Json& json, const JsonFields& fields, ModelConfig& config) {
  const BackboneTraits& traits = config.traits();
  const bool is_mistral = config.backbone == Backbone::mistral;
  config.layers = fields.get<int64_t>("num_hidden_layers");
  config.width = fields.get<int64_t>("hidden_size");
  config.heads = fields.get<int64_t>("num_attention_heads");
  config.kv_heads = fields.get_or<int64_t>("num_key_value_heads",
                                           is_mistral && !json.contains("num_key_value_heads") ? 8 : config.heads);
  config.head_width = fields.get_or<int64_t>(
      "head_dim", config.backbone == Backbone::qwen3 ? 128 : config.width / std::max<int64_t>(config.heads, 1));
  config.ffn = fields.get<int64_t>("intermediate_size");
  config.vocab = fields.get<int64_t>("vocab_size");
  const int64_t usual_positions = config.backbone == Backbone::llama ? 2048 : 32'768;
  config.max_positions = fields.get_or<int64_t>("max_position_embeddings", is_mistral ? 131'072 : usual_positions);
  config.tied = fields.get_or("tie_word_embeddings", false);
  config.attention_bias = traits.qkv_bias == Bias::optional && fields.get_or("attention_bias", false);
  config.mlp_bias = traits.mlp_bias == Bias::optional && fields.get_or("mlp_bias", false);
  config.eps = fields.get_or("rms_norm_eps", 1e-6);
  require_activation(fields, "hidden_act", {"silu", "swish"});
  config.window = read_window(json, fields, config);
  config.rope = read_rope(fields, config.max_positions);
}

void write_llama_family(const ModelConfig& config, Json& json) {
  json["num_hidden_layers"] = config.layers;
  json["hidden_size"] = config.width;
  json["num_attention_heads"] = config.heads;
  json["num_key_value_heads"] = config.kv_heads;
  json["head_dim"] = config.head_width;
  json["intermediate_size"] = config.ffn;
  json["max_position_embeddings"] = config.max_positions;
  if (config.traits().qkv_bias == Bias::optional) json["attention_bias"] = config.attention_bias;
  if (config.traits().mlp_bias == Bias::optional) json["mlp_bias"] = config.mlp_bias;
  json["hidden_act"] = "silu";
  json["rms_norm_eps"] = config.eps;
  write_rope(config.rope, json);
  write_window(config, json);
}

void read_gpt2(const JsonFields& fields, ModelConfig& config) {
  // transformers takes Llama's names for these too, and prefers them.
  const auto size = [&fields](const char* key, const char* alias, int64_t fallback) {
    return fields.get_or(alias, fields.get_or(key, fallback));
  };
  config.layers = size("n_layer", "num_hidden_layers", 12);
  config.width = size("n_embd", "hidden_size", 768);
  config.heads = config.kv_heads = size("n_head", "num_attention_heads", 12);
  config.max_positions = size("n_positions", "max_position_embeddings", 1024);
  config.head_width = config.width / std::max<int64_t>(config.heads, 1);
  // A width out of range is refused later, and must not overflow here.
  config.ffn = fields.get_or("n_inner", 4 * std::clamp<int64_t>(config.width, 0, INT32_MAX));
  config.vocab = fields.get_or<int64_t>("vocab_size", 50'257);
  config.tied = fields.get_or("tie_word_embeddings", true);
  config.eps = fields.get_or("layer_norm_epsilon", 1e-5);
  require_activation(fields, "activation_function",
                     {"gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate"});
  config.scale_by_head_width = fields.get_or("scale_attn_weights", true);
  config.scale_by_layer = fields.get_or("scale_attn_by_inverse_layer_idx", false);
  require(!fields.get_or("add_cross_attention", false), fields.origin(), ": add_cross_attention is not supported");
}

void write_gpt2(const ModelConfig& config, Json& json) {
  json["n_layer"] = config.layers;
  json["n_embd"] = config.width;
  json["n_head"] = config.heads;
  json["n_inner"] = config.ffn;
  json["n_positions"] = config.max_positions;
  json["activation_function"] = "gelu_new";
  json["layer_norm_epsilon"] = config.eps;
  if (!config.scale_by_head_width) json["scale_attn_weights"] = false;
  if (config.scale_by_layer) json["scale_attn_by_inverse_layer_idx"] = true;
  // transformers would otherwise train it with dropout.
  for (const char* key : {"embd_pdrop", "attn_pdrop", "resid_pdrop"}) json[key] = 0.0;
}

}  // namespace

void read_backbone(const Json& json, const std::string& origin, ModelConfig& config) {
  const JsonFields fields(json, origin);
  if (config.backbone == Backbone::gpt2) return read_gpt2(fields, config);
  read_llama_family(json, fields, config);
}

void write_backbone(const ModelConfig& config, Json& json) {
  (config.backbone == Backbone::gpt2 ? write_gpt2 : write_llama_family)(config, json);
  json["vocab_size"] = config.vocab;
  json["tie_word_embeddings"] = config.tied;
}

}  // namespace depthroute
