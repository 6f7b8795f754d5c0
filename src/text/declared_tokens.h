#pragma once

#include "base/files.h"
#include "text/definition.h"

namespace depthroute::text {

// Adds the tokens that the files beside tokenizer.json declare, with the ids and flags that transformers gives them.
// Errors name a file as if it stood in `folder`.
void add_declared_tokens(const TokenizerFiles& files, const Path& folder, Components& components);

}  // namespace depthroute::text
