#pragma once

#include <cstdint>
#include <optional>

#include "data/token_file.h"
#include "model/config.h"
#include "text/tokenizer.h"

namespace depthroute {

// The token at which --mask-documents ends a document: the `given` one, else that of the data's `tokenizer`, else the
// model's. Fails if none is named, or if several of the model's occur in the data. Warns if it does not occur there.
int64_t document_end_token(std::optional<int64_t> given, const TokenSequence& tokens,
                           const std::optional<Tokenizer>& tokenizer, const ModelConfig& model);

}  // namespace depthroute
