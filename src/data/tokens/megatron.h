#pragma once

#include "data/tokens/layout.h"

namespace depthroute {

// Megatron keeps bare tokens in PREFIX.bin, and their type and the documents' bounds in PREFIX.idx.

// The .bin that a prefix or an .idx stands for. Any other path is returned as it is.
Path resolve_megatron_prefix(const Path& path);
bool has_megatron_index(const Path& path);
// Checks the index against `file`, the .bin. Warns if no token marks the bounds of its documents.
TokenLayout megatron_layout(const InputFile& file);

}  // namespace depthroute
