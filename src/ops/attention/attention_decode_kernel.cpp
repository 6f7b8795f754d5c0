// Attention for one new token in each row. It reads the cache once, where it lies, for all the heads of a group.

#include "ops/attention/attention_tasks.h"
#include "ops/cpu/few_rows.h"
#include "ops/cpu/parallel.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

// Pieces are counted from a row's first key, so that neither other rows nor threads change its result.
constexpr int64_t kKeys = 128;

template <typename T>
class Decode {
 public:
  explicit Decode(const Attention& op) : op_(op) {}

  void run() const {
    const int64_t groups = op_.rows * op_.kv_heads;
    parallel(groups * pieces_, [&](int64_t task) { attend(task / pieces_, task % pieces_); });
    // Waking the threads again pays only for many pieces.
    const int64_t share = pieces_ * op_.rows < 16 ? groups : 1;
    parallel(groups / share, [&](int64_t task) {
      for (int64_t head = task * share * group_; head < (task + 1) * share * group_; ++head) combine(head);
    });
  }

 private:
  static T* at(const HeadTensor& tensor, int64_t row, int64_t position, int64_t head) {
    return static_cast<T*>(tensor.data) + row * tensor.row_stride + position * tensor.position_stride +
           head * tensor.head_stride;
  }

  // A piece's weighted sum of values, then its largest exponent and its total weight. Heads count over all rows.
  float* partial(int64_t head, int64_t piece) const {
    return partials_.data() + ((head / group_ * pieces_ + piece) * group_ + head % group_) * partial_size_;
  }

  void attend(int64_t group, int64_t piece) const {
    const int64_t row = group / op_.kv_heads;
    const int64_t kv_head = group % op_.kv_heads;
    const KeyRange seen = keys_seen(op_, row, 0);
    const int64_t first = seen.begin + piece * kKeys;
    const int64_t keys = lesser(kKeys, seen.end - first);
    if (keys <= 0) return;
    const Scratch scores(group_ * kKeys);
    // A piece is too short for the hardware's prefetcher, so the keys ask for their values, and those for the next
    // keys.
    const WantedRows<T> key_rows = {at(op_.keys, row, first, kv_head), op_.keys.position_stride};
    const WantedRows<T> value_rows = {at(op_.values, row, first, kv_head), op_.values.position_stride};
    const WantedRows<T> next_keys = {key_rows.data + kKeys * key_rows.stride, key_rows.stride};
    FewRows<T>(at(op_.queries, row, 0, kv_head * group_), op_.queries.head_stride, group_, op_.width)
        .dot(key_rows.data, key_rows.stride, keys, {scores.data(), kKeys}, value_rows);
    for (int64_t i = 0; i < group_; ++i) {
      const Exponentials exps = exponentiate(scores.data() + i * kKeys, keys, to_exponent_);
      float* statistics = partial(group * group_ + i, piece) + op_.width;
      statistics[0] = exps.peak;
      statistics[1] = exps.total;
    }
    weigh_rows<T>({scores.data(), kKeys}, group_, value_rows.data, value_rows.stride, keys, op_.width,
                  {partial(group * group_, piece), partial_size_}, next_keys);
  }

  void combine(int64_t head) const {
    const int64_t row = head / op_.heads;
    const KeyRange seen = keys_seen(op_, row, 0);
    const int64_t pieces = divide_up(seen.end - seen.begin, kKeys);
    const Scratch shares(round_up(pieces, kLanes));
    for (int64_t piece = 0; piece < pieces; ++piece) shares.data()[piece] = partial(head, piece)[op_.width];
    const float peak = exponentiate(shares.data(), pieces, 1).peak;
    float total = 0;
    for (int64_t piece = 0; piece < pieces; ++piece)
      total += shares.data()[piece] * partial(head, piece)[op_.width + 1];
    op_.logsumexp[head] = peak + __builtin_log2f(total);

    const float* sums = partial(head, 0);
    T* output = at(op_.output, row, 0, head % op_.heads);
    for_vectors(op_.width, [&](int64_t i, int64_t count) {
      Vec sum{};
      for (int64_t piece = 0; piece < pieces; ++piece) {
        sum += load(sums + piece * group_ * partial_size_ + i, count) * shares.data()[piece];
      }
      store(output + i, sum / total, count);
    });
  }

  Attention op_;
  int64_t group_ = op_.heads / op_.kv_heads;
  int64_t pieces_ = divide_up(op_.span, kKeys);
  int64_t partial_size_ = round_up(op_.width + 2, 16);
  float to_exponent_ = kLog2E / __builtin_sqrtf(static_cast<float>(op_.width));
  Scratch partials_{op_.rows * op_.heads * pieces_ * partial_size_};
};

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void DecodeAttention::run<kIsa>() const {
  with_type(attention.type, [&]<typename T>() { Decode<T>(attention).run(); });
}

}  // namespace depthroute::ops::cpu
