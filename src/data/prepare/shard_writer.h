#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/token_file.h"

namespace depthroute {

// Writes tokens to PREFIX_000000.bin, PREFIX_000001.bin and so on.
class ShardWriter {
 public:
  ShardWriter(Path folder, std::string prefix, int64_t vocabulary, int64_t shard_tokens = 100'000'000);

  void append(std::span<const int32_t> tokens);
  // Returns the files' names.
  std::vector<std::string> finish();

 private:
  void start_shard();

  Path folder_;
  std::string prefix_;
  int64_t vocabulary_;
  int64_t shard_tokens_;
  std::optional<TokenFileWriter> shard_;
  std::vector<std::string> names_;
};

}  // namespace depthroute
