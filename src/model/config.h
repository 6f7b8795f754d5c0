#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/backbone.h"
#include "model/variant.h"

namespace depthroute {

enum class RopeScaling : std::uint8_t { none, linear, llama3, yarn, dynamic };

// The fields are transformers' rope parameters.
struct RopeConfig {
  double theta = 10000;
  RopeScaling scaling = RopeScaling::none;
  double factor = 1;
  int64_t original_max_positions = 0;
  double low_freq_factor = 1;   // llama3
  double high_freq_factor = 4;  // llama3
  double beta_fast = 32;        // yarn
  double beta_slow = 1;         // yarn
  bool truncate = true;         // yarn
  double attention_factor = 1;  // yarn: multiplies the cosines and sines
};

// It hides nothing from a row that fits in it, and longer rows are refused.
struct SlidingWindow {
  int64_t width = 0;
  std::vector<bool> in_layer;
};

struct ModelConfig {
  Backbone backbone = Backbone::qwen3;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_width = 0;
  int64_t ffn = 0;
  int64_t vocab = 0;
  int64_t max_positions = 2048;
  bool tied = true;
  bool attention_bias = false;  // these two count where the backbone's bias is optional
  bool mlp_bias = false;
  double eps = 1e-6;
  double init_std = 0.02;
  RopeConfig rope;
  std::optional<SlidingWindow> window = {};
  bool scale_by_head_width = true;  // GPT-2's scale_attn_weights
  bool scale_by_layer = false;      // and scale_attn_by_inverse_layer_idx
  Variant variant;
  std::optional<int64_t> bos_token;
  std::vector<int64_t> eos_tokens;
  // If set, training and evaluation hide from a token all before the last of these.
  std::optional<int64_t> document_end = {};

  const BackboneTraits& traits() const { return traits_of(backbone); }
  // The factor on a layer's attention scores, besides the usual one.
  double query_scale(int64_t layer) const;
  // The longest row that the model is made for, and that is computed here.
  int64_t usable_positions() const;
};

// Fails on sizes that are out of range or do not fit together, and on a variant that does not fit the depth.
void validate(const ModelConfig& config);
// Fails past the end of a table of positions or of a sliding window, or where dynamic RoPE would set in.
void require_positions(const ModelConfig& config, int64_t positions);

}  // namespace depthroute
