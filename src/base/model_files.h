#pragma once

// The files that go with a model's weights: those that are fetched from the Hub, and kept by whatever writes the model
// anew. Code, pickles and weights in other formats are never among them.

#include <array>
#include <span>
#include <vector>

#include "base/files.h"

namespace depthroute {

// Those that are read with tokenizer.json.
inline constexpr std::array kTokenizerCompanions{"tokenizer_config.json", "special_tokens_map.json",
                                                 "added_tokens.json", "chat_template.jinja",
                                                 "additional_chat_templates/*.jinja"};
// Any of these is a tokenizer, whether or not it can be read here.
inline constexpr std::array kVocabularyFiles{"tokenizer.json",   "vocab.json",   "merges.txt",  "vocab.txt",
                                             "tokenizer.model*", "spiece.model", "tekken.json", "*.tiktoken"};
inline constexpr std::array kOtherCompanions{"generation_config.json",
                                             "chat_template.json",
                                             "README.md",
                                             "LICEN[CS]E*",
                                             "[Ll]icen[cs]e*",
                                             "COPYING*",
                                             "NOTICE*",
                                             "Notice*",
                                             "USE_POLICY*"};
// A folder that holds it is refused, so it must be fetched too.
inline constexpr const char* kAdapterConfigFile = "adapter_config.json";

// The files of `folder` that match, relative to it. A broken link counts, so that reading it reports what is wrong.
std::vector<Path> matching_files(const Path& folder, std::span<const char* const> patterns);

}  // namespace depthroute
