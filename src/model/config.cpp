#include "model/config.h"

#include <cmath>

#include <algorithm>
#include "base/error.h"
#include "base/strings.h"
#include "model/tensor_table.h"

namespace depthroute {
namespace {

void require_size(std::string_view what, int64_t size, int64_t most) {
  require(size >= 1 && size <= most, what, " must be from 1 to ", format_count(most), ", not ", size);
}

void require_positive(std::string_view what, double value) {
  require(std::isfinite(value) && value > 0, what, " must be a positive number, not ", value);
}

// Far above every published model, and low enough that no count of elements or bytes overflows.
void validate_sizes(const ModelConfig& config) {
  require_size("the number of layers", config.layers, 1024);
  require_size("the width", config.width, 65'536);
  require_size("the number of heads", config.heads, 1024);
  require_size("the number of KV heads", config.kv_heads, 1024);
  require_size("the head width", config.head_width, 1024);
  require_size("the FFN width", config.ffn, 1'048'576);
  require_size("the vocabulary", config.vocab, 16'777'216);
  require_size("the number of positions", config.max_positions, 1'073'741'824);
  require(config.heads % config.kv_heads == 0, "the number of heads (", config.heads,
          ") must be a multiple of the number of KV heads (", config.kv_heads, ")");
}

void validate_heads(const ModelConfig& config) {
  const BackboneTraits& traits = config.traits();
  require(traits.learned_positions || config.head_width % 2 == 0,
          "the head width must be even, since RoPE rotates pairs, not ", config.head_width);
  if (traits.free_heads) return;
  require(config.kv_heads == config.heads, traits.name, " needs as many KV heads as heads (", config.heads, "), not ",
          config.kv_heads);
  require(config.heads * config.head_width == config.width, traits.name, " needs a width (", config.width,
          ") that its ", config.heads, " heads share evenly");
}

void validate_rope(const RopeConfig& rope) {
  require_positive("RoPE's theta", rope.theta);
  require_positive("RoPE's factor", rope.factor);
  if (rope.scaling == RopeScaling::llama3 || rope.scaling == RopeScaling::yarn) {
    require_positive("RoPE's original_max_position_embeddings", static_cast<double>(rope.original_max_positions));
  }
  if (rope.scaling == RopeScaling::llama3) {
    require_positive("RoPE's low_freq_factor", rope.low_freq_factor);
    require(rope.high_freq_factor > rope.low_freq_factor, "RoPE's high_freq_factor must exceed its low_freq_factor");
  }
  if (rope.scaling == RopeScaling::yarn) {
    require(rope.theta > 1, "RoPE's theta must exceed 1 under yarn");
    require_positive("RoPE's beta_fast", rope.beta_fast);
    require_positive("RoPE's beta_slow", rope.beta_slow);
    require_positive("RoPE's attention_factor", rope.attention_factor);
  }
}

}  // namespace

double ModelConfig::query_scale(int64_t layer) const {
  return (scale_by_head_width ? 1 : std::sqrt(head_width)) / static_cast<double>(scale_by_layer ? layer + 1 : 1);
}

int64_t ModelConfig::usable_positions() const {
  return window ? std::min(max_positions, window->width) : max_positions;
}

void validate(const ModelConfig& config) {
  validate_sizes(config);
  validate_heads(config);
  require_positive("the norms' epsilon", config.eps);
  require(std::isfinite(config.init_std) && config.init_std >= 0,
          "the starting weights' deviation must not be negative, but is ", config.init_std);
  validate_rope(config.rope);
  if (config.window) require_positive("sliding_window", static_cast<double>(config.window->width));
  // Listing the tensors builds the pathways, which check their options against the depth.
  tensor_table(config);
}

void require_positions(const ModelConfig& config, int64_t positions) {
  if (config.window && positions > config.window->width) {
    fail("this needs ", format_count(positions), " positions, and rows longer than the model's sliding_window of ",
         format_count(config.window->width), " are not supported; use fewer tokens in a row");
  }
  if (positions <= config.max_positions) return;
  require(config.rope.scaling != RopeScaling::dynamic, "this needs ", format_count(positions),
          " positions, and rope_type 'dynamic' is supported only up to the model's ",
          format_count(config.max_positions), "; use fewer tokens in a row");
  if (!config.traits().learned_positions) return;
  fail("this needs ", format_count(positions), " positions, but the model has learned only ",
       format_count(config.max_positions), " and cannot read past them; use fewer tokens in a row");
}

}  // namespace depthroute
