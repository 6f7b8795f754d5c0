#pragma once

#include <optional>
#include <string>

#include "base/files.h"
#include "base/json.h"
#include "text/definition.h"

namespace depthroute::text {

// The files that transformers keeps beside tokenizer.json. Errors name a file as if it stood in `folder`.

inline constexpr const char* kConfigFile = "tokenizer_config.json";
inline constexpr const char* kSpecialTokensFile = "special_tokens_map.json";
inline constexpr const char* kAddedTokensFile = "added_tokens.json";

// A broken link counts, so that reading it reports what is wrong.
bool is_present(const Path& path);
TokenizerFiles read_companions(const Path& folder);

// An empty object if there is no such file.
Json parse_companion(const TokenizerFiles& files, const char* name, const Path& folder = {});

// Spellings by their roles: {"bos_token": "<s>", ...}.
Json named_special_tokens(const TokenizerFiles& files, const Path& folder = {});

// Fails if there is none.
std::string default_chat_template(const TokenizerFiles& files);

}  // namespace depthroute::text
