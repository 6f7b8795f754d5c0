#include "ops/cpu/row_tasks.h"
#include "ops/cpu/tile.h"
#include "ops/norm/norm_rows.h"
#include "ops/readout/gatherer.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

template <typename T>
void gather_for_group(const GatherReaders& op, int64_t begin, int64_t end) {
  const Gatherer<T> gatherer(op.sources, op.source_count, op.readers, op.reader_count, op.width);
  for (int64_t first = begin; first < end; first += kLanes) {
    gatherer.template gather<T>(first, lesser(kLanes, end - first), [&](int64_t source, int64_t token) {
      return row<T>(op.sources[source].gradient, token);
    });
  }
}

// Completes the gradient of a new source, and adds to those of its queries, one tile of tokens at a time.
template <typename T>
class SourceBackward {
 public:
  SourceBackward(const ReadoutBackward& op, float* query_sums) : op_(op), query_sums_(query_sums) {
    pack_columns<T>(row<T>(op.born.queries, 0), op.born.queries.stride, width_, readers_, queries_.panels);
  }

  void propagate(int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; i += kLanes) {
      gatherer_.template gather<float>(first + i, lesser(kLanes, count - i), [&](int64_t, int64_t token) {
        prefetch_for(token);
        return sums_.data() + (token - first) * width_;
      });
    }
    scale_score_gradients(first, count);
    const Rows& values = op_.born.source.values;
    pack_columns<T>(products(), kTileTokens, count, readers_, product_columns_.panels);
    multiply<T>(Left::of(product_columns_.panels), queries_.panels, {count, width_, words_for<T>(readers_)},
                {sums_.data(), width_}, Write::add);
    pack_columns<T>(row<T>(values, first), values.stride, width_, count, values_.panels);
    multiply<T>(Left::of(products(), kTileTokens), values_.panels, {readers_, width_, words_for<T>(count)},
                {query_sums_, width_}, Write::add);
    for (int64_t i = 0; i < count; ++i) finish(first + i, sums_.data() + i * width_, shrinks_[i]);
  }

 private:
  Operand<T>* products() const { return reinterpret_cast<Operand<T>*>(product_space_.data()); }

  // What the rest of the tile's work will need, while the gathering waits for memory anyway.
  void prefetch_for(int64_t token) const {
    if (op_.far_gradient.data != nullptr) prefetch(row<T>(op_.far_gradient, token), width_);
    const int64_t share =
        score_offset(op_.born.source.scores, token - token % kTileTokens, 0) + token % kTileTokens * readers_;
    prefetch(op_.born.source.scores.data + share, readers_);
    prefetch(op_.score_gradients + share, readers_);
  }

  // A score is product · inverse RMS. This finds the products' gradients, and how the RMS pulls the source inward.
  void scale_score_gradients(int64_t first, int64_t count) {
    const ScoreTable& scores = op_.born.source.scores;
    for (int64_t i = 0; i < count; i += kLanes) {
      const Vec scale = load(op_.born.inverse_rms + first + i);
      Vec along{};
      for (int64_t reader = 0; reader < readers_; ++reader) {
        const int64_t offset = score_offset(scores, first + i, reader);
        const Vec gradient = load(op_.score_gradients + offset) * scale;
        along += gradient * load(scores.data + offset);
        store(products() + reader * kTileTokens + i, gradient);
      }
      store(shrinks_ + i, along * scale / static_cast<float>(width_));
    }
  }

  void finish(int64_t token, const float* sums, float shrink) const {
    const T* values = row<T>(op_.born.source.values, token);
    const T* far = row<T>(op_.far_gradient, token);
    const float* stream = op_.source_is_update ? row<float>(op_.norm.stream_gradient, token) : nullptr;
    T* result = row<T>(op_.source_gradient, token);
    for_vectors(width_, [=](int64_t i, int64_t count) {
      Vec gradient = load(sums + i, count) - load(values + i, count) * shrink;
      if (far != nullptr) gradient += load(far + i, count);
      if (stream != nullptr) gradient += load(stream + i, count);
      store(result + i, gradient, count);
    });
  }

  ReadoutBackward op_;
  float* query_sums_;
  int64_t width_ = op_.norm.width;
  int64_t readers_ = op_.born.readers;
  float shrinks_[kTileTokens] = {};
  GatheringSource source_ = {op_.born.source, op_.score_gradients, {}};
  Gatherer<T> gatherer_{&source_, 1, op_.near_readers, op_.near_count, width_};
  PanelScratch<T> queries_{width_, readers_};
  PanelScratch<T> values_{width_, kTileTokens};
  PanelScratch<T> product_columns_{kTileTokens, readers_};
  Scratch product_space_{readers_ * kTileTokens};
  Scratch sums_{kTileTokens * width_};
};

template <typename T>
void norm_backward(const ReadoutBackward& op, int64_t token, float* gain_sums) {
  T* mix = row<T>(op.reader.gradient, token);
  Vec mean_pull{};
  add_norm_backward_row<T>(op.norm, token, gain_sums, [=, &mean_pull](int64_t i, Vec gradient, int64_t count) {
    if (mix == nullptr) return;
    // As the sources will read it, so that a lone source's pull cancels the mean.
    const Vec rounded = std::is_same_v<T, Bf16> ? widen(narrow(gradient)) : gradient;
    mean_pull += rounded * load(mix + i, count);
    store(mix + i, gradient, count);
  });
  if (mix != nullptr) op.reader.mean_pulls[token] = sum_lanes(mean_pull);
}

template <typename T>
void propagate(const ReadoutBackward& op, int64_t begin, int64_t end, float* sums) {
  SourceBackward<T> source(op, sums + op.norm.width);
  for (int64_t first = begin; first < end; first += kTileTokens) {
    const int64_t count = lesser(kTileTokens, end - first);
    for (int64_t token = first; token < first + count; ++token) norm_backward<T>(op, token, sums);
    if (op.born.readers > 0) source.propagate(first, count);
  }
}

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void GatherReaders::run<kIsa>() const {
  with_type(sources[0].gradient.type, [&]<typename T>() {
    RowTasks(tokens, width * reader_count, kTileTokens).run([&](int64_t begin, int64_t end) {
      gather_for_group<T>(*this, begin, end);
    });
  });
}

template <>
void ReadoutBackward::run<kIsa>() const {
  // The gradient of the norm's gain, and then those of the queries.
  const Scratch sums(norm.width * (1 + born.readers));
  with_type(norm.unit.type, [&]<typename T>() {
    RowTasks(norm.tokens, norm.width * (near_count + 1), kTileTokens)
        .run_summing(sums.data(), norm.width * (1 + born.readers),
                     [&](int64_t begin, int64_t end, float* partial) { propagate<T>(*this, begin, end, partial); });
  });
  copy(norm.gain_gradient, sums.data(), norm.width);
  for_vectors(norm.width * born.readers, [&](int64_t i, int64_t count) {
    store(query_gradients + i, load(query_gradients + i, count) + load(sums.data() + norm.width + i, count), count);
  });
}

}  // namespace depthroute::ops::cpu
