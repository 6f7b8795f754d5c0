#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "base/byte_source.h"
#include "base/random.h"

namespace depthroute::testing {

// Gives its bytes in pieces of random sizes up to `most`, as a pipe may.
class Trickle final : public ByteSource {
 public:
  Trickle(std::string bytes, int64_t most) : bytes_(std::move(bytes)), most_(most), random_(hash_bytes(bytes_)) {}

  size_t read(std::span<char> buffer) override {
    const size_t count = bytes_.copy(buffer.data(), std::min<size_t>(buffer.size(), 1 + random_.below(most_)), at_);
    at_ += count;
    return count;
  }
  std::string name() const override { return "input"; }

 private:
  std::string bytes_;
  int64_t most_;
  Random random_;
  size_t at_ = 0;
};

inline std::unique_ptr<ByteSource> trickle(std::string bytes, int64_t most = INT64_MAX) {
  return std::make_unique<Trickle>(std::move(bytes), most);
}

}  // namespace depthroute::testing
