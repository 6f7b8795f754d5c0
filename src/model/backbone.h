#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace depthroute {

enum class Backbone : std::uint8_t { llama, qwen2, qwen3, gpt2, mistral };

enum class Bias : std::uint8_t { never, optional, always };

// All that tells one backbone from another. The defaults are Llama's.
struct BackboneTraits {
  Backbone backbone;
  const char* name;                // transformers' model_type
  const char* architecture;        // transformers' class
  bool learned_positions = false;  // a table added to the embedding, in place of RoPE
  bool layer_norm = false;         // in place of the RMS norm
  bool qk_norm = false;
  bool gated_mlp = true;   // SwiGLU, or else GELU
  bool free_heads = true;  // whether KV heads may be fewer, and the heads need not add up to the width
  Bias qkv_bias = Bias::optional;
  Bias output_bias = Bias::optional;
  Bias mlp_bias = Bias::optional;
  bool damped_outputs = false;  // the sublayers' last matrices start smaller, by the root of their number
};

const BackboneTraits& traits_of(Backbone backbone);

std::string backbone_name(Backbone backbone);
std::vector<std::string> backbone_names();
Backbone parse_backbone(std::string_view name);

}  // namespace depthroute
