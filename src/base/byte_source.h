#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "base/files.h"

namespace depthroute {

// Bytes that are read once, from first to last.
class ByteSource {
 public:
  ByteSource() = default;
  ByteSource(const ByteSource&) = delete;
  ByteSource& operator=(const ByteSource&) = delete;
  virtual ~ByteSource() = default;

  // Fills the start of `buffer` with what is ready, waiting for at least one byte. Returns 0 only at the end.
  virtual size_t read(std::span<char> buffer) = 0;
  // For messages.
  virtual std::string name() const = 0;
};

// A file or pipe; "-" is standard input.
std::unique_ptr<ByteSource> open_bytes(const Path& path);

}  // namespace depthroute
