#pragma once

#include <optional>

#include "base/files.h"
#include "checkpoint/config_json.h"
#include "model/model.h"
#include "text/tokenizer.h"

namespace depthroute {

// A Hugging Face folder's config, with `variant`, if given, in place of the one that it stores.
ModelConfig read_model_config(const Path& folder, const std::optional<Variant>& variant);

// Fails, listing them, on missing or misshapen tensors, and warns of unused ones. For a trainable model, missing
// pathway tensors take their starting values instead, with a notice.
Model load_model(const Path& folder, const ModelConfig& config, const Placement& placement);

// The folder's tokenizer, if any. Token ids need none, so one that cannot be read gives only a warning.
std::optional<Tokenizer> try_tokenizer(const Path& folder);

// Writes the config, the weights as the model stores them, and the tokenizer if any, into an existing folder.
void save_model(const Path& folder, const Model& model, const std::optional<Tokenizer>& tokenizer);

}  // namespace depthroute
