#pragma once

#include "base/files.h"
#include "text/definition.h"

namespace depthroute::text {

// GPT-2's older layout: vocab.json and merges.txt, with the rules left to the tokenizer's class.

bool has_vocab_and_merges(const Path& folder);
// The folder's tokenizer files, with the tokenizer.json that transformers would make of the two.
TokenizerFiles convert_vocab_and_merges(const Path& folder);

}  // namespace depthroute::text
