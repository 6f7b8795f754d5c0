#include "data/prepare/shard_writer.h"

#include <algorithm>
#include <iomanip>
#include <utility>

#include "base/error.h"

namespace depthroute {

ShardWriter::ShardWriter(Path folder, std::string prefix, int64_t vocabulary, int64_t shard_tokens)
    : folder_(std::move(folder)), prefix_(std::move(prefix)), vocabulary_(vocabulary), shard_tokens_(shard_tokens) {}

void ShardWriter::append(std::span<const int32_t> tokens) {
  while (!tokens.empty()) {
    if (!shard_ || shard_->size() == shard_tokens_) start_shard();
    const int64_t count = std::min(std::ssize(tokens), shard_tokens_ - shard_->size());
    shard_->append(tokens.first(count));
    tokens = tokens.subspan(count);
  }
}

std::vector<std::string> ShardWriter::finish() {
  if (shard_) shard_->commit();
  shard_.reset();
  return names_;
}

void ShardWriter::start_shard() {
  if (shard_) shard_->commit();
  names_.push_back(concat(prefix_, "_", std::setfill('0'), std::setw(6), names_.size(), ".bin"));
  shard_.emplace(folder_ / names_.back(), vocabulary_);
}

}  // namespace depthroute
