#pragma once

#include <optional>

#include "base/files.h"
#include "infer/continuation.h"

namespace depthroute {

// The settings that a model's generation_config.json gives, and our defaults for the rest. Fails, by name, on one that
// would change the text and is not implemented. A `temperature` wins over the file's.
GenerationSettings read_generation_config(const Path& model, std::optional<double> temperature);

}  // namespace depthroute
