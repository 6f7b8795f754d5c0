#pragma once

#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "model/options.h"

namespace depthroute {

class AttentionPathway;
class StreamPathway;
struct ModelConfig;

// A short name for a pathway with some options set: {"delta", "sources=outputs,read=add", …}.
struct PathwayAlias {
  std::string name;
  std::string options;
  std::string summary;
};

// Exactly one of the two factories is set. It fails on options that conflict or do not fit the model's depth.
struct PathwayDefinition {
  std::string name;
  std::string summary;
  std::vector<OptionSpec> options = {};
  std::vector<PathwayAlias> aliases = {};
  // For users who add the pathway to a trained model: the options that leave its outputs as they were.
  std::string unchanged_start = {};
  std::unique_ptr<StreamPathway> (*make_stream)(const Options&, const ModelConfig&) = nullptr;
  std::unique_ptr<AttentionPathway> (*make_attention)(const Options&, const ModelConfig&) = nullptr;
};

// A factory for a pathway class, whose constructor takes the options and the config, or nothing.
template <typename Interface, typename Pathway>
std::unique_ptr<Interface> construct(const Options& options, const ModelConfig& config) {
  if constexpr (std::is_default_constructible_v<Pathway>) {
    return std::make_unique<Pathway>();
  } else {
    return std::make_unique<Pathway>(options, config);
  }
}

const std::vector<PathwayDefinition>& pathway_table();

}  // namespace depthroute
