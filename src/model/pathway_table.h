#pragma once

#include <memory>
#include <optional>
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

// The starting value of the tensors whose names end in `suffix`, and that of their last element if it differs.
struct TensorStart {
  std::string suffix;
  float value;
  std::optional<float> last = {};
};

// A way to add a pathway to a trained model without changing its logits.
struct RetrofitRule {
  std::string when = {};                 // the options under which it applies, as in "read=add,null=true"
  std::string options = {};              // those that it needs besides, and sets unless the user has
  std::vector<TensorStart> starts = {};  // where they differ from those for training from scratch
  bool rescales = false;                 // norms get a multiple of their old input, and undo that but for their eps
};

// An option that has an effect only under one of the conditions, each written as in "sources=blocks,read=add".
struct OptionScope {
  std::string option;
  std::vector<std::string> conditions;
};

// Exactly one of the two factories is set. It fails on options that conflict or do not fit the model's depth.
struct PathwayDefinition {
  std::string name;
  std::string summary;
  std::vector<OptionSpec> options = {};
  std::vector<PathwayAlias> aliases = {};
  // The first that applies counts. Without one, the pathway changes a trained model's logits.
  std::vector<RetrofitRule> retrofit = {};
  std::vector<OptionScope> scopes = {};
  // Where several values of an option make the same model at some depth, this gives them all one of those values.
  void (*normalize)(Options& options, int64_t layers) = nullptr;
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
