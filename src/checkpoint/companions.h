#pragma once

#include <map>
#include <string>

#include "base/files.h"
#include "base/json.h"
#include "model/config.h"

namespace depthroute {

inline constexpr const char* kModelConfigFile = "config.json";
inline constexpr const char* kGenerationConfigFile = "generation_config.json";

// What a model folder holds besides its weights, which a model that is made from it keeps.
class Companions {
 public:
  explicit Companions(const Path& folder);

  // Writes the files into an existing folder, and gives what its config.json is to hold.
  Json write(const Path& folder, const ModelConfig& config) const;

 private:
  Json config_;
  std::map<Path, std::string> files_;
};

}  // namespace depthroute
