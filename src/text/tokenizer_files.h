#pragma once

#include "base/files.h"
#include "text/definition.h"
#include "text/tokenizer.h"

namespace depthroute::text {

inline constexpr const char* kTokenizerFile = "tokenizer.json";

// `files` holds tokenizer.json, and may hold its companions. Errors name `path`, or the companion beside it.
Tokenizer tokenizer_from_files(TokenizerFiles files, const Path& path);

}  // namespace depthroute::text
