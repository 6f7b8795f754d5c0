#pragma once

// Plugins as pathways of the engine. Python sees only float32, and is lent the engine's weights for each call.

#include <c10/core/Device.h>

#include <memory>

#include "model/config.h"
#include "model/retrofit_rules.h"

namespace depthroute {

// For the plugin that the config's variant has of that sort.
std::unique_ptr<StreamPathway> make_stream_plugin(const Options& options, const ModelConfig& config);
std::unique_ptr<AttentionPathway> make_attention_plugin(const Options& options, const ModelConfig& config);

// These run the variant's plugins on random inputs, once for each config and device. They fail on one that reads later
// tokens or other rows, or that the engine cannot run faithfully.
void require_sound_plugins(const ModelConfig& config, c10::Device device);
// If so, a KV cache would hide from it what it reads.
bool plugin_reads_earlier_tokens(const ModelConfig& config, c10::Device device);

// What the plugin, at its starting values, does to the logits of a trained model.
LogitChange logit_change_of_plugin(const PathwayChoice& choice, const ModelConfig& config);

}  // namespace depthroute
