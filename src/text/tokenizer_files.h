#pragma once

#include "base/files.h"
#include "text/definition.h"
#include "text/tokenizer.h"

namespace depthroute::text {

inline constexpr const char* kTokenizerFile = "tokenizer.json";
inline constexpr size_t kLargestTokenizerFile = 256'000'000;
inline constexpr const char* kHowToConvert =
    "convert it with transformers: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)";

// `files` holds tokenizer.json, and may hold its companions. Errors name `path`, or the companion beside it.
// For `vocabulary`, see Tokenizer::within.
Tokenizer tokenizer_from_files(TokenizerFiles files, const Path& path, int64_t vocabulary = INT64_MAX);

}  // namespace depthroute::text
