#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags.h"
#include "model/config.h"

namespace depthroute::cli {

// The flags that change a preset's shape.
struct ShapeFlags {
  std::optional<std::string> backbone;
  std::optional<int64_t> layers;
  std::optional<int64_t> width;
  std::optional<int64_t> heads;
  std::optional<int64_t> kv_heads;
  std::optional<int64_t> ffn;
  std::optional<int64_t> vocab;
  std::optional<double> rope_theta;
  std::optional<double> norm_eps;
  std::optional<double> init_std;

  void declare(Flags& flags);
  static std::vector<std::string> names();
  // The name of the first flag that was given, if any: they do not apply to a stored model.
  std::optional<std::string> first_given() const;
  ModelConfig apply(const ModelConfig& preset) const;
};

}  // namespace depthroute::cli
