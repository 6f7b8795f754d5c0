#include "model/kv_cache.h"

#include <algorithm>

namespace depthroute {

int64_t KvCache::bytes() const {
  int64_t total = 0;
  for (const auto& [key, buffer] : buffers_) total += static_cast<int64_t>(buffer.nbytes());
  return total;
}

at::Tensor KvCache::extend(int64_t layer, Kind kind, const at::Tensor& fresh) {
  at::Tensor& buffer = buffers_[{layer, kind}];
  const int64_t needed = length_ + fresh.size(1);
  if (needed > capacity_) capacity_ = std::max(needed, 2 * capacity_);
  if (!buffer.defined() || buffer.size(1) < needed) {
    // Each head's tokens lie together, as attention reads them.
    const at::Tensor larger = fresh.new_empty({fresh.size(0), fresh.size(2), capacity_, fresh.size(3)}).transpose(1, 2);
    if (buffer.defined()) larger.narrow(1, 0, length_).copy_(buffer.narrow(1, 0, length_));
    buffer = larger;
  }
  buffer.narrow(1, length_, fresh.size(1)).copy_(fresh);
  return buffer.narrow(1, 0, needed);
}

}  // namespace depthroute
