#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/json.h"
#include "text/definition.h"
#include "text/merge_table.h"

namespace depthroute::text {

// Refuses, by name, every component and setting that would change the ids and is not implemented.
Components read_tokenizer_json(std::string_view json, const std::string& origin);

// An object with a token's content and flags, as tokenizer.json and the files beside it have them.
AddedToken read_added_token(const JsonFields& fields, Token id);

// A GPT-2-style tokenizer: the 256 bytes, one token for each merge, and <|endoftext|>.
std::string write_byte_level_tokenizer_json(std::span<const Merge> merges);

}  // namespace depthroute::text
