#pragma once

// What the forward and backward kernels share: how the work is cut, and which keys a query sees.

#include "ops/attention/attention_kernel.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/simd.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {

// The keys [begin, end) that a query sees.
struct KeyRange {
  int64_t begin;
  int64_t end;
};

DEPTHROUTE_INLINE KeyRange keys_seen(const Attention& op, int64_t row, int64_t query) {
  const int64_t last_offset = op.span - op.length;
  const int64_t position =
      query + (op.offsets != nullptr ? greater(lesser(op.offsets[row], last_offset), 0) : last_offset);
  const int64_t* starts = op.document_starts + row * op.starts_per_row;
  int64_t begin = 0;
  for (int64_t i = 0; i < op.starts_per_row && starts[i] <= position; ++i) begin = greater(begin, starts[i]);
  return {begin, position + 1};
}

// The work is one group of heads in one row at a time. With too few groups for the threads, each is cut into
// `shares` that take turns at its blocks of queries.
class AttentionTask {
 public:
  static int64_t shares(const Attention& op, int64_t block) {
    const int64_t blocks = divide_up(op.length, block) * (op.heads / op.kv_heads);
    const int64_t threads = thread_count();
    return threads == 1 ? 1 : lesser(divide_up(2 * threads, op.rows * op.kv_heads), blocks);
  }

  AttentionTask(const Attention& op, int64_t shares, int64_t index)
      : op_(&op),
        shares_(shares),
        share_(index % shares),
        row_(index / shares / op.kv_heads),
        kv_head_(index / shares % op.kv_heads) {}

  int64_t kv_head() const { return kv_head_; }
  float scale() const { return 1 / __builtin_sqrtf(static_cast<float>(op_->width)); }

  template <typename T>
  T* at(const HeadTensor& tensor, int64_t position, int64_t head) const {
    return static_cast<T*>(tensor.data) + row_ * tensor.row_stride + position * tensor.position_stride +
           head * tensor.head_stride;
  }

  float* logsumexp(int64_t head, int64_t query) const {
    return op_->logsumexp + (row_ * op_->heads + head) * op_->length + query;
  }

  // Calls body(head, first query, queries).
  template <typename Body>
  void for_query_blocks(int64_t block, const Body& body) const {
    const int64_t group = op_->heads / op_->kv_heads;
    for (int64_t index = share_; index < divide_up(op_->length, block) * group; index += shares_) {
      const int64_t first = index / group * block;
      body(kv_head_ * group + index % group, first, lesser(block, op_->length - first));
    }
  }

  KeyRange keys_of(int64_t query) const { return keys_seen(*op_, row_, query); }

  // Sets to -∞ the scores of the keys that `count` queries do not see. `columns` is a multiple of kLanes.
  void mask(float* scores, int64_t stride, int64_t first_query, int64_t count, int64_t first_key,
            int64_t columns) const {
    for (int64_t query = first_query; query < first_query + count; ++query, scores += stride) {
      const KeyRange seen = keys_of(query);
      const int64_t begin = seen.begin - first_key;
      const int64_t end = seen.end - first_key;
      for (int64_t i = begin > 0 ? 0 : greater(end, 0) & -kLanes; i < columns; i += kLanes) {
        store(scores + i, keep_lanes(load(scores + i), begin - i, end - i, -kInfinity));
      }
    }
  }

 private:
  const Attention* op_;
  int64_t shares_;
  int64_t share_;
  int64_t row_;
  int64_t kv_head_;
};

}  // namespace DEPTHROUTE_ISA
}  // namespace depthroute::ops::cpu
