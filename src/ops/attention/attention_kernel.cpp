// Attention over blocks of keys with a running softmax, so that the matrix of all scores never exists.

#include "ops/attention/attention_tasks.h"
#include "ops/cpu/scratch.h"
#include "ops/cpu/tile.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

// Few queries at a time waste little work above the diagonal.
constexpr int64_t kQueries = 24;
constexpr int64_t kKeys = 256;
constexpr int64_t kScoreStride = kKeys + 32;

template <typename T>
class Forward {
 public:
  Forward(const Attention& op, const AttentionTask& task) : op_(op), task_(task) {
    pack_rows<T>(task.at<T>(op.keys, 0, task.kv_head()), op.keys.position_stride, op.span, op.width, keys_.panels);
    pack_columns<T>(task.at<T>(op.values, 0, task.kv_head()), op.values.position_stride, op.width, op.span,
                    values_.panels);
  }

  void attend(int64_t head, int64_t first, int64_t count) {
    const Left queries =
        left_rows(task_.at<T>(op_.queries, first, head), op_.queries.position_stride, count, op_.width, queries_);
    for (int64_t i = 0; i < count; ++i) {
      peaks_[i] = -__FLT_MAX__;
      totals_[i] = Vec{};
    }
    const int64_t end = task_.keys_end(first + count - 1);
    for (int64_t key = 0; key < end; key += kKeys) {
      const int64_t keys = lesser(kKeys, end - key);
      const int64_t columns = round_up(keys, kLanes);
      multiply<T>(queries, keys_.panels.from(key, 0), {count, columns, words_for<T>(op_.width)},
                  {scores_.data(), kScoreStride}, Write::replace);
      for (int64_t i = 0; i < count; ++i) task_.mask(scores(i), first + i, key, columns);
      for (int64_t i = 0; i < count; ++i) raise_peak(i, columns, key > 0);
      for (int64_t i = 0; i < count; ++i) exponentiate(i, columns);
      multiply<T>(Left::of(weights(0), kScoreStride), values_.panels.from(0, key / kDepth<T>),
                  {count, op_.width, words_for<T>(keys)}, {sums_.data(), op_.width},
                  key > 0 ? Write::add : Write::replace);
    }
    for (int64_t i = 0; i < count; ++i) {
      const float total = sum_lanes(totals_[i]);
      scale_sums(i, 1 / total, task_.at<T>(op_.output, first + i, head));
      *task_.log_totals(head, first + i) = peaks_[i] + __builtin_log2f(total);
    }
  }

 private:
  float* scores(int64_t query) const { return scores_.data() + query * kScoreStride; }
  Operand<T>* weights(int64_t query) const {
    return reinterpret_cast<Operand<T>*>(weights_.data()) + query * kScoreStride;
  }

  template <typename Result>
  void scale_sums(int64_t query, float factor, Result* result) const {
    const float* sums = sums_.data() + query * op_.width;
    for_vectors(op_.width, [=](int64_t i, int64_t count) { store(result + i, load(sums + i, count) * factor, count); });
  }

  void raise_peak(int64_t query, int64_t columns, bool has_sums) {
    const float* row = scores(query);
    Vec largest = broadcast(-kInfinity);
    for (int64_t i = 0; i < columns; i += kLanes) largest = maximum(largest, load(row + i));
    const float peak = maximum(broadcast(peaks_[query]), broadcast(max_lanes(largest) * to_exponent_))[0];
    if (has_sums) {
      const Vec shrink = power_of_two(broadcast(peaks_[query] - peak));
      totals_[query] *= shrink;
      scale_sums(query, shrink[0], sums_.data() + query * op_.width);
    }
    peaks_[query] = peak;
  }

  void exponentiate(int64_t query, int64_t columns) {
    const float* row = scores(query);
    Operand<T>* result = weights(query);
    const float peak = peaks_[query];
    const float to_exponent = to_exponent_;
    Vec total = totals_[query];
    for (int64_t i = 0; i < columns; i += kLanes) {
      const Vec weight = power_of_two(load(row + i) * to_exponent - peak);
      store(result + i, weight);
      total += weight;
    }
    totals_[query] = total;
  }

  Vec totals_[kQueries] = {};
  float peaks_[kQueries] = {};
  Attention op_;
  AttentionTask task_;
  float to_exponent_ = task_.scale() * kLog2E;
  PanelScratch<T> keys_{op_.span, op_.width};
  PanelScratch<T> values_{op_.width, op_.span};
  PanelScratch<T> queries_{kQueries, op_.width};
  Scratch scores_{kQueries * kScoreStride};
  Scratch weights_{kQueries * kScoreStride};
  Scratch sums_{kQueries * op_.width};
};

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void Attention::run<kIsa>() const {
  const int64_t shares = AttentionTask::shares(*this, kQueries);
  with_type(type, [&]<typename T>() {
    parallel(rows * kv_heads * shares, [&](int64_t index) {
      const AttentionTask task(*this, shares, index);
      Forward<T> forward(*this, task);
      task.for_query_blocks(kQueries,
                            [&](int64_t head, int64_t first, int64_t count) { forward.attend(head, first, count); });
    });
  });
}

}  // namespace depthroute::ops::cpu
