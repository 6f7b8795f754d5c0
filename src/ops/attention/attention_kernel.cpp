// Attention over blocks of keys with a running softmax, so that the matrix of all scores never exists.

#include "ops/attention/attention_tasks.h"
#include "ops/cpu/scratch.h"
#include "ops/cpu/tile.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

// Few queries at a time waste little work above the diagonal.
constexpr int64_t kQueries = 24;
constexpr int64_t kQueryLanes = round_up(kQueries, kLanes);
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
    const T* queries = task_.at<T>(op_.queries, first, head);
    T* output = task_.at<T>(op_.output, first, head);
    const int64_t query_stride = op_.queries.position_stride;
    const Left query_rows = left_rows(queries, query_stride, count, op_.width, queries_);
    const int64_t begin = task_.keys_of(first).begin / kPanel * kPanel;
    const int64_t end = task_.keys_of(first + count - 1).end;
    for (int64_t key = begin; key < end; key += kKeys) {
      const int64_t keys = lesser(kKeys, end - key);
      const int64_t columns = round_up(keys, kLanes);
      multiply<T>(query_rows, keys_.panels.from(key, 0), {count, columns, words_for<T>(op_.width)},
                  {scores_.data(), kScoreStride}, Write::replace);
      task_.mask(scores_.data(), kScoreStride, first, count, key, columns);
      for (int64_t i = 0; i < count; i += kLanes) exponentiate(i, lesser(kLanes, count - i), columns, key > begin);
      multiply<T>(Left::of(weights(0), kScoreStride), values_.panels.from(0, key / kDepth<T>),
                  {count, op_.width, words_for<T>(keys)}, {sums_.data(), op_.width},
                  key > begin ? Write::add : Write::replace);
    }
    for (int64_t i = 0; i < count; i += kLanes) {
      const int64_t rows = lesser(kLanes, count - i);
      const Vec total = load(totals_ + i);
      store(task_.logsumexp(head, first + i), load(peaks_ + i) + logarithm(total) * kLog2E, rows);
      scale_sums(i, rows, 1.0F / total, output + i * op_.output.position_stride, op_.output.position_stride);
    }
  }

 private:
  // In float32 they take the scores' place.
  Operand<T>* weights(int64_t query) const {
    return reinterpret_cast<Operand<T>*>(kDepth<T> == 1 ? scores_.data() : weights_.data()) + query * kScoreStride;
  }

  template <typename Result>
  void scale_sums(int64_t first, int64_t rows, Vec factors, Result* result, int64_t stride) const {
    const float* sums = sums_.data() + first * op_.width;
    for (int64_t i = 0; i < rows; ++i, sums += op_.width, result += stride) {
      for_vectors(op_.width, [=, factor = factors[i]](int64_t j, int64_t count) {
        store(result + j, load(sums + j, count) * factor, count);
      });
    }
  }

  // Turns the scores of up to kLanes queries into weights. Their maxima, and then their sums, are reduced together.
  void exponentiate(int64_t first, int64_t rows, int64_t columns, bool has_sums) {
    const float* scores = scores_.data() + first * kScoreStride;
    const float to_exponent = task_.scale() * kLog2E;
    Vec partials[kLanes];
    DEPTHROUTE_UNROLL for (Vec& partial : partials) partial = broadcast(-kInfinity);
    for (int64_t j = 0; j < columns; j += kLanes) {
      DEPTHROUTE_UNROLL for (int64_t i = 0; i < kLanes; ++i) {
        partials[i] = maximum(partials[i], load(scores + lesser(i, rows - 1) * kScoreStride + j));
      }
    }
    const Vec earlier = has_sums ? load(peaks_ + first) : broadcast(-__FLT_MAX__);
    const Vec peaks = maximum(earlier, fold_each<Max>(partials) * to_exponent);
    store(peaks_ + first, peaks);

    Vec totals[kLanes] = {};
    for (int64_t i = 0; i < rows; ++i, scores += kScoreStride) {
      Operand<T>* result = weights(first + i);
      const float peak = peaks_[first + i];
      Vec total{};
      for (int64_t j = 0; j < columns; j += kLanes) {
        const Vec weight = power_of_two(load(scores + j) * to_exponent - peak);
        store(result + j, weight);
        total += weight;
      }
      totals[i] = total;
    }
    Vec total = fold_each<Sum>(totals);
    if (has_sums) {
      const Vec shrink = power_of_two(earlier - peaks);
      total += load(totals_ + first) * shrink;
      scale_sums(first, rows, shrink, sums_.data() + first * op_.width, op_.width);
    }
    store(totals_ + first, total);
  }

  float totals_[kQueryLanes] = {};
  float peaks_[kQueryLanes] = {};
  Attention op_;
  AttentionTask task_;
  PanelScratch<T> keys_{op_.span, op_.width};
  PanelScratch<T> values_{op_.width, op_.span};
  PanelScratch<T> queries_{kQueries, op_.width};
  Scratch scores_{kQueries * kScoreStride};
  Scratch weights_{kDepth<T> == 1 ? 0 : kQueries * kScoreStride};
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
