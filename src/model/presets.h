#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/config.h"

namespace depthroute {

// A baseline's shape, with the training settings that suit it.
struct Preset {
  std::string name;
  ModelConfig model;
  int64_t steps;
  int64_t batch;
  int64_t length;
  double learning_rate;
  int64_t warmup;
};

const std::vector<Preset>& presets();
// Fails on an unknown name, naming the nearest.
const Preset& find_preset(std::string_view name);

}  // namespace depthroute
