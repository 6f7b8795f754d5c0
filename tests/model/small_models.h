#pragma once

// Every pathway and backbone, in odd shapes.

#include <string>
#include <vector>

#include "model/config.h"

namespace depthroute::testing {

inline const std::vector<std::string>& variants() {
  static const std::vector<std::string> names = {
      "baseline",
      "delta:null=true,gate=true+resformer-learnable",
      "delta-block:blocks=3+svformer",
      "delta-block:blocks=2,partial=true+resformer:rescale=true,source=2",
      "delta-block-published:blocks=3",
      "attnres:blocks=2",
      "attnres-full",
      "mhc+resformer-learnable",
      "identity-hc:streams=3",
      "gated-residual+svformer",
      "delta-block:blocks=5,heads=2,null=true",
      "route:sources=states",
      "route:sources=states,read=replace",
      "route:sources=published-blocks,read=replace",
      "denseformer:dilation=2+resformer-plus",
      "hidden-residual+resformer-dense",
      "late-skip:start=2+neutreno",
      "cla",
      "mudd+value-embedding",
      "mudd+cla",
      "attnres:blocks=2,heads=11+value-embedding",
      "query-residual",
      "key-residual",
      "map-residual",
      "value-direct",
      "cross-layer-attention",
  };
  return names;
}

inline ModelConfig config_of(const std::string& variant, Backbone backbone = Backbone::qwen3) {
  ModelConfig config;
  config.backbone = backbone;
  config.layers = 5;
  config.width = 22;
  config.heads = 4;
  config.kv_heads = 2;
  config.head_width = 6;
  config.ffn = 35;
  config.vocab = 47;
  config.init_std = 0.15;
  config.variant = Variant::parse(variant);
  if (backbone == Backbone::gpt2) {
    config.heads = config.kv_heads = 2;
    config.head_width = 11;
    config.max_positions = 37;
  }
  return config;
}

inline std::vector<ModelConfig> configs() {
  std::vector<ModelConfig> all = {config_of("delta+cla", Backbone::qwen2), config_of("svformer", Backbone::llama)};
  all.back().attention_bias = all.back().mlp_bias = true;
  for (const std::string& variant : variants())
    all.insert(all.end(), {config_of(variant), config_of(variant, Backbone::gpt2)});
  return all;
}

inline std::string label(const ModelConfig& config) {
  return config.variant.short_name() + " on " + config.traits().name;
}

}  // namespace depthroute::testing
