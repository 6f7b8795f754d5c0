// Attention's gradients, from scores that are recomputed block by block.

#include "ops/attention/attention_tasks.h"
#include "ops/cpu/scratch.h"
#include "ops/cpu/tile.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

constexpr int64_t kQueries = 64;
constexpr int64_t kKeys = 128;
constexpr int64_t kScoreStride = kKeys + 32;

template <typename T>
class Backward {
 public:
  // `sums` gathers the keys' gradients [span][width], and then the values'.
  Backward(const AttentionBackward& op, const AttentionTask& task, float* sums)
      : op_(op),
        task_(task),
        width_(op.forward.width),
        span_(op.forward.span),
        key_sums_(sums),
        value_sums_(sums + span_ * width_) {
    const T* keys = task.at<T>(op.forward.keys, 0, task.kv_head());
    const T* values = task.at<T>(op.forward.values, 0, task.kv_head());
    pack_rows<T>(keys, op.forward.keys.position_stride, span_, width_, key_rows_.panels);
    pack_columns<T>(keys, op.forward.keys.position_stride, width_, span_, key_columns_.panels);
    pack_rows<T>(values, op.forward.values.position_stride, span_, width_, value_rows_.panels);
    std::memset(sums, 0, 2 * span_ * width_ * sizeof(float));
  }

  void propagate(int64_t head, int64_t first, int64_t count) {
    const Attention& forward = op_.forward;
    const T* queries = task_.at<T>(forward.queries, first, head);
    const T* gradients = task_.at<T>(op_.output_gradient, first, head);
    const int64_t query_stride = forward.queries.position_stride;
    const int64_t gradient_stride = op_.output_gradient.position_stride;
    const Left query_rows = left_rows(queries, query_stride, count, width_, query_rows_);
    const Left gradient_rows = left_rows(gradients, gradient_stride, count, width_, gradient_rows_);
    pack_columns<T>(queries, query_stride, width_, count, query_columns_.panels);
    pack_columns<T>(gradients, gradient_stride, width_, count, gradient_columns_.panels);
    for (int64_t i = 0; i < count; i += kLanes) {
      store(mean_pulls_ + i,
            row_dots(gradients + i * gradient_stride, gradient_stride, task_.at<T>(forward.output, first + i, head),
                     forward.output.position_stride, lesser(kLanes, count - i), width_));
    }

    const int64_t end = task_.keys_end(first + count - 1);
    for (int64_t key = 0; key < end; key += kKeys) {
      const int64_t keys = lesser(kKeys, end - key);
      const Extent by_key = {count, round_up(keys, kLanes), words_for<T>(width_)};
      multiply<T>(query_rows, key_rows_.panels.from(key, 0), by_key, {scores_.data(), kScoreStride}, Write::replace);
      multiply<T>(gradient_rows, value_rows_.panels.from(key, 0), by_key, {pulls_.data(), kScoreStride},
                  Write::replace);
      for (int64_t i = 0; i < count; ++i) task_.mask(scores_.data() + i * kScoreStride, first + i, key, by_key.columns);
      for (int64_t i = 0; i < count; i += kDepth<T>) {
        softmax_backward(i, count, by_key.columns, task_.log_totals(head, first));
      }
      const Extent over_queries = {keys, width_, words_for<T>(count)};
      multiply<T>(Left::of(weight_columns_.panels), gradient_columns_.panels, over_queries,
                  {value_sums_ + key * width_, width_}, Write::add);
      multiply<T>(Left::of(score_gradient_columns_.panels), query_columns_.panels, over_queries,
                  {key_sums_ + key * width_, width_}, Write::add);
      multiply<T>(Left::of(score_gradients(0), kScoreStride), key_columns_.panels.from(0, key / kDepth<T>),
                  {count, width_, words_for<T>(keys)}, {query_sums_.data(), width_},
                  key > 0 ? Write::add : Write::replace);
    }
    for (int64_t i = 0; i < count; ++i) {
      copy(task_.at<T>(op_.query_gradient, first + i, head), query_sums_.data() + i * width_, width_);
    }
  }

 private:
  Operand<T>* score_gradients(int64_t query) const {
    return reinterpret_cast<Operand<T>*>(score_gradient_rows_.data()) + query * kScoreStride;
  }

  // For one word's worth of queries, writes the softmax weights and the scores' gradients as the products take them.
  void softmax_backward(int64_t first, int64_t count, int64_t columns, const float* log_totals) const {
    const float scale = task_.scale();
    const float to_exponent = scale * kLog2E;
    const bool whole_word = first + kDepth<T> <= count;
    const int64_t last = whole_word ? kDepth<T> - 1 : 0;
    const float log_total[2] = {log_totals[first], whole_word ? log_totals[first + last] : kInfinity};
    const float mean_pull[2] = {mean_pulls_[first] * scale, mean_pulls_[first + last] * scale};
    const float* scores = scores_.data() + first * kScoreStride;
    const float* pulls = pulls_.data() + first * kScoreStride;
    Operand<T>* rows = score_gradients(first);
    float* weight_words = weight_columns_.panels.from(0, first / kDepth<T>).data;
    float* gradient_words = score_gradient_columns_.panels.from(0, first / kDepth<T>).data;
    for (int64_t i = 0; i < columns; i += kLanes) {
      Vec weights[2] = {};
      Vec gradients[2] = {};
      DEPTHROUTE_UNROLL for (int64_t j = 0; j < kDepth<T>; ++j) {
        const int64_t offset = j * last * kScoreStride + i;
        weights[j] = power_of_two(load(scores + offset) * to_exponent - log_total[j]);
        gradients[j] = weights[j] * (load(pulls + offset) * scale - mean_pull[j]);
        store(rows + j * kScoreStride + i, gradients[j]);
      }
      const int64_t place = (i & -kPanel) * words_for<T>(kQueries) + (i & (kPanel - 1));
      store(weight_words + place, pair_up<T>(weights[0], weights[1]));
      store(gradient_words + place, pair_up<T>(gradients[0], gradients[1]));
    }
  }

  AttentionBackward op_;
  AttentionTask task_;
  int64_t width_;
  int64_t span_;
  float* key_sums_;
  float* value_sums_;
  // A weight's gradient is its pull, and the softmax subtracts the mean pull: the output's gradient · the output.
  float mean_pulls_[kQueries] = {};
  PanelScratch<T> key_rows_{span_, width_};
  PanelScratch<T> key_columns_{width_, span_};
  PanelScratch<T> value_rows_{span_, width_};
  PanelScratch<T> query_rows_{kQueries, width_};
  PanelScratch<T> gradient_rows_{kQueries, width_};
  PanelScratch<T> query_columns_{width_, kQueries};
  PanelScratch<T> gradient_columns_{width_, kQueries};
  PanelScratch<T> weight_columns_{kKeys, kQueries};
  PanelScratch<T> score_gradient_columns_{kKeys, kQueries};
  Scratch scores_{kQueries * kScoreStride};
  Scratch pulls_{kQueries * kScoreStride};
  Scratch score_gradient_rows_{kQueries * kScoreStride};
  Scratch query_sums_{kQueries * width_};
};

template <typename T>
void propagate_share(const AttentionBackward& op, const AttentionTask& task, float* sums) {
  Backward<T> backward(op, task, sums);
  task.for_query_blocks(kQueries,
                        [&](int64_t head, int64_t first, int64_t count) { backward.propagate(head, first, count); });
}

// Adds up the shares' sums, which lie one after another.
template <typename T>
void write_key_and_value_gradients(const AttentionBackward& op, const AttentionTask& task, const float* sums,
                                   int64_t shares) {
  const int64_t span = op.forward.span;
  const int64_t width = op.forward.width;
  for (int64_t index = 0; index < 2 * span; ++index) {
    T* result = index < span ? task.at<T>(op.key_gradient, index, task.kv_head())
                             : task.at<T>(op.value_gradient, index - span, task.kv_head());
    for_vectors(width, [=](int64_t i, int64_t count) {
      Vec total{};
      for (int64_t share = 0; share < shares; ++share)
        total += load(sums + (2 * span * share + index) * width + i, count);
      store(result + i, total, count);
    });
  }
}

template <typename T>
void propagate_all(const AttentionBackward& op) {
  const int64_t groups = op.forward.rows * op.forward.kv_heads;
  const int64_t shares = AttentionTask::shares(op.forward, kQueries);
  const int64_t sums_size = 2 * op.forward.span * op.forward.width;
  if (shares == 1) {
    parallel(groups, [&](int64_t group) {
      const AttentionTask task(op.forward, 1, group);
      const Scratch sums(sums_size);
      propagate_share<T>(op, task, sums.data());
      write_key_and_value_gradients<T>(op, task, sums.data(), 1);
    });
    return;
  }
  const Scratch sums(groups * shares * sums_size);
  parallel(groups * shares, [&](int64_t index) {
    propagate_share<T>(op, AttentionTask(op.forward, shares, index), sums.data() + index * sums_size);
  });
  parallel(groups, [&](int64_t group) {
    write_key_and_value_gradients<T>(op, AttentionTask(op.forward, 1, group), sums.data() + group * shares * sums_size,
                                     shares);
  });
}

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void AttentionBackward::run<kIsa>() const {
  with_type(forward.type, [&]<typename T>() { propagate_all<T>(*this); });
}

}  // namespace depthroute::ops::cpu
