#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/files.h"

namespace depthroute {

// The tokens of one or more memory-mapped token files, read as one sequence. Copies are cheap.
class TokenSequence {
 public:
  TokenSequence() = default;
  explicit TokenSequence(const std::vector<Path>& files);

  int64_t size() const;
  void read(int64_t start, std::span<int64_t> tokens) const;
  // Fails, naming the file and the position, at the first token outside the vocabulary.
  void require_below(int64_t vocabulary) const;
  // Changes when the tokens do, wherever the files lie. Quick on any size.
  uint64_t fingerprint() const;
  // For messages: the file, or the folder of several.
  Path name() const;

 private:
  struct Shard;
  std::vector<std::shared_ptr<const Shard>> shards_;
};

}  // namespace depthroute
