#include "distributed/sharding.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "ops/device.h"

namespace depthroute {
namespace {

// A multiple of four floats, which keeps every part fit for a GPU's vector loads.
int64_t full_part_size(int64_t elements, int64_t ranks) { return round_up(divide_up(elements, ranks), 4); }

}  // namespace

at::Tensor own_part(const at::Tensor& whole, const Ranks& ranks) {
  if (ranks.count() == 1) return whole.detach();
  const int64_t size = full_part_size(whole.numel(), ranks.count());
  return whole.detach().view(-1).slice(0, ranks.rank() * size, (ranks.rank() + 1) * size);
}

// These two wait for the device, so that no rank queues work so far ahead of the first one's disk that it times out.

at::Tensor receive_whole(const TensorSpec& spec, const TensorSource& source, at::Device device, Ranks& ranks) {
  at::Tensor whole = at::empty(spec.shape, at::TensorOptions(device).dtype(at::kFloat));
  if (ranks.is_first()) source({spec, whole});
  ranks.broadcast(whole.view(-1));
  wait_for(device);
  return whole;
}

at::Tensor gather_whole(const TensorSpec& spec, const at::Tensor& part, Ranks& ranks) {
  if (ranks.count() == 1) return part;
  const at::Tensor padded = part.new_zeros({full_part_size(spec.elements(), ranks.count())});
  padded.narrow(0, 0, part.numel()).copy_(part);
  const at::Tensor whole = part.new_empty({ranks.count() * padded.numel()});
  ranks.all_gather(whole, padded)();
  wait_for(part.device());
  return whole.narrow(0, 0, spec.elements()).view(spec.shape);
}

// Large enough to hide a message's latency, but a small model still gets several, or nothing could overlap.
int64_t bucket_elements(int64_t trainable_elements) { return std::min(int64_t{1} << 23U, trainable_elements / 8); }

std::vector<Bucket> plan_buckets(const std::vector<Parameter>& parameters, int64_t ranks) {
  int64_t trainable = 0;
  for (const auto& [spec, value] : parameters) trainable += value.requires_grad() ? spec.elements() : 0;
  const int64_t widest = bucket_elements(trainable) / ranks;

  std::vector<Bucket> buckets;
  Bucket others;
  for (size_t index = parameters.size(); index-- > 0;) {
    const auto& [spec, value] = parameters[index];
    if (!value.requires_grad()) continue;
    const int64_t size = full_part_size(spec.elements(), ranks);
    const bool is_matrix = spec.role == TensorRole::matrix;
    if (is_matrix && (buckets.empty() || buckets.back().width + size > widest)) buckets.emplace_back();
    Bucket& bucket = is_matrix ? buckets.back() : others;
    bucket.members.push_back({index, bucket.width});
    bucket.width += size;
  }
  if (others.width > 0) buckets.push_back(std::move(others));
  return buckets;
}

void for_each_block(const at::Tensor& whole, const at::Tensor& buffer, int64_t offset,
                    const std::function<void(const at::Tensor& in_whole, const at::Tensor& in_buffer)>& visit) {
  const at::Tensor flat = whole.detach().view(-1);
  const int64_t size = full_part_size(flat.numel(), buffer.size(0));
  const int64_t full_parts = flat.numel() / size;
  const int64_t rest = flat.numel() % size;
  if (full_parts > 0) {
    visit(flat.narrow(0, 0, full_parts * size).view({full_parts, size}),
          buffer.narrow(0, 0, full_parts).narrow(1, offset, size));
  }
  if (rest > 0) visit(flat.narrow(0, full_parts * size, rest), buffer[full_parts].narrow(0, offset, rest));
}

}  // namespace depthroute
