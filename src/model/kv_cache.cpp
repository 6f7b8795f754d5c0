#include "model/kv_cache.h"

#include <ATen/ops/arange.h>

#include <algorithm>
#include <cstring>

#include "ops/cpu/tensors.h"

namespace depthroute {
namespace {

// narrow() and copy_() would cost a decoding step more in ATen's dispatcher than in copying.

at::Tensor tokens_of(const at::Tensor& buffer, int64_t first, int64_t count) {
  return ops::cpu::alias(buffer, {buffer.size(0), count, buffer.size(2), buffer.size(3)}, buffer.strides(),
                         first * buffer.stride(1));
}

void store(const at::Tensor& buffer, const at::Tensor& fresh, const Batch& batch) {
  const int64_t length = fresh.size(1);
  const at::Tensor& offsets = batch.cache_offsets;
  const bool alike = fresh.dtype() == buffer.dtype() && fresh.size(0) == buffer.size(0) &&
                     fresh.sizes().slice(2) == buffer.sizes().slice(2) && fresh.stride(3) == 1;
  if (length != 1 || !fresh.is_cpu() || !alike) {
    if (offsets.defined()) {
      const at::Tensor places = offsets.view({-1, 1, 1, 1}).add(at::arange(length, offsets.options()).view({-1, 1, 1}));
      buffer.scatter_(1, places.expand_as(fresh), fresh);
    } else {
      tokens_of(buffer, batch.span - length, length).copy_(fresh);
    }
    return;
  }
  const int64_t bytes = fresh.element_size();
  const auto* from = static_cast<const char*>(fresh.const_data_ptr());
  for (int64_t row = 0; row < fresh.size(0); ++row) {
    const int64_t place = offsets.defined() ? offsets.const_data_ptr<int64_t>()[row] : batch.span - 1;
    char* to = static_cast<char*>(buffer.data_ptr()) + place * buffer.stride(1) * bytes;
    for (int64_t head = 0; head < fresh.size(2); ++head) {
      std::memcpy(to + (row * buffer.stride(0) + head * buffer.stride(2)) * bytes,
                  from + (row * fresh.stride(0) + head * fresh.stride(2)) * bytes, fresh.size(3) * bytes);
    }
  }
}

}  // namespace

int64_t KvCache::bytes() const {
  int64_t total = 0;
  for (const auto& [key, buffer] : buffers_) total += static_cast<int64_t>(buffer.values.nbytes());
  return total;
}

at::Tensor KvCache::extend(int64_t layer, Kind kind, const at::Tensor& fresh, const Batch& batch) {
  auto& [buffer, written] = buffers_[{layer, kind}];
  if (batch.span > capacity_) capacity_ = std::max(batch.span, 2 * capacity_);
  if (!buffer.defined() || buffer.size(1) < batch.span) {
    // Each head's tokens lie together, as attention reads them.
    const at::Tensor larger = fresh.new_empty({fresh.size(0), fresh.size(2), capacity_, fresh.size(3)}).transpose(1, 2);
    if (buffer.defined()) larger.narrow(1, 0, written).copy_(buffer.narrow(1, 0, written));
    buffer = larger;
  }
  // What lies past a shorter row's end gets a weight of zero, which would not undo a NaN.
  if (batch.cache_offsets.defined() && batch.span > written) tokens_of(buffer, written, batch.span - written).zero_();
  written = std::max(written, batch.span);
  store(buffer, fresh, batch);
  return tokens_of(buffer, 0, batch.span);
}

void KvCache::remove_row(int64_t row) {
  for (auto& [key, each] : buffers_) {
    auto& [buffer, written] = each;
    const int64_t last = buffer.size(0) - 1;
    if (row != last) buffer[row].narrow(0, 0, written).copy_(buffer[last].narrow(0, 0, written));
    buffer = buffer.narrow(0, 0, last);
  }
}

}  // namespace depthroute
