// Attention's gradients, from scores that are recomputed block by block. Within a block, each matmul works in bands of
// a few queries or keys, which end at the diagonal.

#include "ops/attention/attention_tasks.h"
#include "ops/cpu/scratch.h"
#include "ops/cpu/tile.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

// A band is whole strips, and about a vector long: finer ones would not follow the diagonal any better.
constexpr int64_t kBand = kLanes > 8 ? 24 : 12;
constexpr int64_t kQueries = 96;
constexpr int64_t kKeys = 192;
constexpr int64_t kScoreStride = kKeys + 16;
static_assert(kQueries % kBand == 0 && kKeys % kBand == 0 && kKeys % kPanel == 0);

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
    const T* gradients = task_.at<T>(op_.output_gradient, first, head);
    const int64_t gradient_stride = op_.output_gradient.position_stride;
    pack_columns<T>(task_.at<T>(forward.queries, first, head), forward.queries.position_stride, width_, count,
                    query_columns_.panels);
    pack_columns<T>(gradients, gradient_stride, width_, count, gradient_columns_.panels);
    for (int64_t i = 0; i < count; i += kLanes) {
      store(output_dots_ + i,
            row_dots(gradients + i * gradient_stride, gradient_stride, task_.at<T>(forward.output, first + i, head),
                     forward.output.position_stride, lesser(kLanes, count - i), width_));
    }
    const int64_t begin = task_.keys_of(first).begin / kPanel * kPanel;
    const int64_t first_end = task_.keys_of(first).end;
    const int64_t end = first_end + count - 1;
    for (int64_t key = begin; key < end; key += kKeys) {
      for (int64_t i = 0; i < count; i += kBand) {
        const int64_t queries = lesser(kBand, count - i);
        const int64_t keys = lesser(kKeys, first_end + i + queries - 1 - key);
        if (keys > 0) propagate_to_queries({head, first + i, i, queries, key, keys}, key > begin);
      }
      for (int64_t j = 0; j < lesser(kKeys, end - key); j += kBand) {
        // The bands of queries before this one see none of these keys.
        const int64_t i = greater(key + j + 1 - first_end, 0) / kBand * kBand;
        const Extent extent = {lesser(kBand, end - key - j), width_, words_for<T>(count - i)};
        const int64_t word = i / kDepth<T>;
        multiply<T>(Left::of_columns(weights_.data() + word * kScoreStride + j, kScoreStride),
                    gradient_columns_.panels.from(0, word), extent, {value_sums_ + (key + j) * width_, width_},
                    Write::add);
        multiply<T>(Left::of_columns(score_gradients_.data() + word * kScoreStride + j, kScoreStride),
                    query_columns_.panels.from(0, word), extent, {key_sums_ + (key + j) * width_, width_}, Write::add);
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      copy(task_.at<T>(op_.query_gradient, first + i, head), query_sums_.data() + i * width_, width_);
    }
  }

 private:
  struct Band {
    int64_t head;
    int64_t first_query;
    int64_t place;  // of that query in its block
    int64_t queries;
    int64_t first_key;
    int64_t keys;
  };

  // Also leaves the band's weights, and the gradients of its scores, for the keys and values.
  void propagate_to_queries(const Band& band, bool has_sums) const {
    const int64_t word = band.place / kDepth<T>;
    // Where a word is one element, all happens in place.
    float* scores = kDepth<T> == 1 ? weights_.data() + word * kScoreStride : band_space_.data();
    float* dots = kDepth<T> == 1 ? score_gradients_.data() + word * kScoreStride : scores + kBand * kScoreStride;
    auto* gradients = reinterpret_cast<Operand<T>*>(kDepth<T> == 1 ? dots : dots + kBand * kScoreStride);

    const Extent by_key = {band.queries, round_up(band.keys, kLanes), words_for<T>(width_)};
    const auto multiply_keys = [&](const HeadTensor& tensor, const PanelScratch<T>& keys, float* result) {
      const T* rows = task_.at<T>(tensor, band.first_query, band.head);
      multiply<T>(left_rows(rows, tensor.position_stride, band.queries, width_, row_space_),
                  keys.panels.from(band.first_key, 0), by_key, {result, kScoreStride}, Write::replace);
    };
    multiply_keys(op_.forward.queries, key_rows_, scores);
    multiply_keys(op_.output_gradient, value_rows_, dots);
    task_.mask(scores, kScoreStride, band.first_query, band.queries, band.first_key, by_key.columns);

    const float scale = task_.scale();
    const float to_exponent = scale * kLog2E;
    const float* logsumexps = task_.logsumexp(band.head, band.first_query);
    for (int64_t i = 0; i < band.queries; ++i) {
      float* weights = scores + i * kScoreStride;
      float* own = dots + i * kScoreStride;
      const float logsumexp = logsumexps[i];
      const float output_dot = output_dots_[band.place + i] * scale;
      for (int64_t j = 0; j < by_key.columns; j += kLanes) {
        const Vec weight = power_of_two(load(weights + j) * to_exponent - logsumexp);
        const Vec gradient = weight * (load(own + j) * scale - output_dot);
        store(weights + j, weight);
        store(own + j, gradient);
        if constexpr (kDepth<T> == 2) store(gradients + i * kScoreStride + j, gradient);
      }
    }
    leave_for_keys(band, scores, weights_.data() + word * kScoreStride);
    leave_for_keys(band, dots, score_gradients_.data() + word * kScoreStride);
    multiply<T>(Left::of(gradients, kScoreStride), key_columns_.panels.from(0, band.first_key / kDepth<T>),
                {band.queries, width_, words_for<T>(band.keys)}, {query_sums_.data() + band.place * width_, width_},
                has_sums ? Write::add : Write::replace);
  }

  // Makes words of a band's rows, and fills them up to the end of a band of keys, which is read whole.
  static void leave_for_keys(const Band& band, const float* rows, float* words) {
    const int64_t columns = round_up(band.keys, kLanes);
    const int64_t end = round_up(band.keys, kBand);
    for (int64_t i = 0; i < band.queries; i += kDepth<T>, rows += kDepth<T> * kScoreStride, words += kScoreStride) {
      for (int64_t j = 0; kDepth<T> == 2 && j < columns; j += kLanes) {
        store(words + j, pair_up<T>(load(rows + j), i + 1 < band.queries ? load(rows + kScoreStride + j) : Vec{}));
      }
      for (int64_t j = columns; j < end; j += kLanes) store(words + j, Vec{});
    }
  }

  AttentionBackward op_;
  AttentionTask task_;
  int64_t width_;
  int64_t span_;
  float* key_sums_;
  float* value_sums_;
  // The output's gradient · the output, which the softmax subtracts from its product with each value.
  float output_dots_[kQueries] = {};
  PanelScratch<T> key_rows_{span_, width_};
  PanelScratch<T> key_columns_{width_, span_};
  PanelScratch<T> value_rows_{span_, width_};
  PanelScratch<T> query_columns_{width_, kQueries};
  PanelScratch<T> gradient_columns_{width_, kQueries};
  PanelScratch<T> row_space_{kBand, width_};
  // A block of each, as words of queries by keys.
  Scratch weights_{words_for<T>(kQueries) * kScoreStride};
  Scratch score_gradients_{words_for<T>(kQueries) * kScoreStride};
  Scratch band_space_{kDepth<T> == 1 ? 0 : 3 * kBand * kScoreStride};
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
