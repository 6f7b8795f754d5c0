#pragma once

#include <string_view>

#include "data/tokens/layout.h"

namespace depthroute {

bool is_named_like_nanogpt(const Path& path);

// Of bare integers, whose first bytes are `start`: nanoGPT's train.bin and val.bin, and the memory maps that OLMo
// names .npy. Any bytes at all can pass for those, so only these names are taken, and only if nothing speaks against
// it.
TokenLayout headerless_layout(std::string_view start, const InputFile& file);

}  // namespace depthroute
