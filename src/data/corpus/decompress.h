#pragma once

#include <memory>

#include "base/byte_source.h"

namespace depthroute {

// The same bytes, decompressed if they start as gzip, xz or zstd does. A damaged or truncated stream is an Error.
std::unique_ptr<ByteSource> decompressed(std::unique_ptr<ByteSource> source);

}  // namespace depthroute
