#pragma once

#include <optional>
#include <string>

#include "base/files.h"
#include "base/json.h"
#include "checkpoint/companions.h"
#include "checkpoint/model_stamp.h"
#include "model/config.h"
#include "text/tokenizer.h"

namespace depthroute {

// The model that --from names, as it was when the command began. All runs of a study share one.
struct StartingPoint {
  explicit StartingPoint(const Path& model);

  // What run.json holds of it. The first call reads all the weights.
  Json describe() const;

  Path folder;
  ModelStamp stamp;
  ModelConfig config;
  std::optional<Tokenizer> tokenizer;
  Companions companions;
  mutable std::optional<Json> description;
};

}  // namespace depthroute
