// With the weights a = softmax(e) and a reader's gradient g, a source s gets Σ a·g over its readers, and its score gets
// a·(g·s - g·mix). Neither needs another source, so each source gathers once, when all its readers are done.

#include "ops/cpu/row_tasks.h"
#include "ops/cpu/tile.h"
#include "ops/norm/norm_rows.h"
#include "ops/readout/mixing.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

// A Mixer of the readers' gradients, with one output for each source.
template <typename T>
class Gatherer : public Mixer<T> {
 public:
  Gatherer(const Reader* readers, int64_t count, int64_t sources, int64_t width)
      : Mixer<T>(count, sources, width), readers_(readers), count_(count), width_(width) {
    for (int64_t i = 0; i < count; ++i) this->set_input(i, readers[i].gradient);
  }

  void weigh(int64_t token, int64_t output, const ScoreTable& scores) const {
    this->set_weights(output, [&](int64_t reader) { return weight(token, reader, scores); });
  }

  // For `count` ≤ kLanes tokens.
  void score_gradients(int64_t token, int64_t count, const GatheringSource* sources, int64_t source_count) const {
    for (int64_t index = 0; index < count_; ++index) {
      const Reader& reader = readers_[index];
      const Vec mean_pull = load(reader.mean_pulls + token, count);
      for (int64_t i = 0; i < source_count; ++i) {
        const ScoredRows& source = sources[i].source;
        const Vec pull = row_dots(row<T>(reader.gradient, token), reader.gradient.stride, row<T>(source.values, token),
                                  source.values.stride, count, width_);
        store(sources[i].score_gradients + score_offset(source.scores, token, index),
              weight(token, index, source.scores) * (pull - mean_pull));
      }
    }
  }

 private:
  Vec weight(int64_t token, int64_t index, const ScoreTable& scores) const {
    const Reader& reader = readers_[index];
    return reader.gate *
           exponential(load(scores.data + score_offset(scores, token, index)) - load(reader.log_totals + token));
  }

  const Reader* readers_;
  int64_t count_;
  int64_t width_;
};

template <typename T>
void gather_for_group(const GatherReaders& op, int64_t begin, int64_t end) {
  const Gatherer<T> gatherer(op.readers, op.reader_count, op.source_count, op.width);
  T* results[kLargestGroup] = {};
  for (int64_t first = begin; first < end; first += kLanes) {
    const int64_t count = lesser(kLanes, end - first);
    for (int64_t i = 0; i < op.source_count; ++i) gatherer.weigh(first, i, op.sources[i].source.scores);
    for (int64_t token = first; token < first + count; ++token) {
      for (int64_t i = 0; i < op.source_count; ++i) results[i] = row<T>(op.sources[i].gradient, token);
      gatherer.mix(token, results);
    }
    gatherer.score_gradients(first, count, op.sources, op.source_count);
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
    gather(first, count);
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

  void gather(int64_t first, int64_t count) const {
    const GatheringSource source = {op_.born.source, op_.score_gradients, {}};
    for (int64_t i = 0; i < count; ++i) {
      if (i % kLanes == 0) gatherer_.weigh(first + i, 0, source.source.scores);
      float* const sums = sums_.data() + i * width_;
      gatherer_.mix(first + i, &sums);
      if (i % kLanes == kLanes - 1 || i + 1 == count)
        gatherer_.score_gradients(first + i - i % kLanes, i % kLanes + 1, &source, 1);
    }
  }

  // A score is product · inverse RMS. This finds the products' gradients, and how the RMS pulls the source inward.
  void scale_score_gradients(int64_t first, int64_t count) {
    const ScoreTable& scores = op_.born.source.scores;
    for (int64_t i = 0; i < count; i += kLanes) {
      const Vec scale = load(op_.born.inverse_rms + first + i);
      Vec along{};
      for (int64_t reader = 0; reader < readers_; ++reader) {
        const int64_t offset = score_offset(scores, first + i, reader);
        const Vec gradient = keep_lanes(load(op_.score_gradients + offset), 0, count - i, 0) * scale;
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
  Gatherer<T> gatherer_{op_.near_readers, op_.near_count, 1, width_};
  PanelScratch<T> queries_{width_, readers_};
  PanelScratch<T> values_{width_, kTileTokens};
  PanelScratch<T> product_columns_{kTileTokens, readers_};
  Scratch product_space_{readers_ * kTileTokens};
  Scratch sums_{kTileTokens * width_};
};

template <typename T>
void norm_backward(const ReadoutBackward& op, int64_t token, float* gain_sums) {
  const T* mix = row<T>(op.mix, token);
  T* kept = row<T>(op.reader.gradient, token);
  Vec mean_pull{};
  add_norm_backward_row<T>(op.norm, token, gain_sums, [=, &mean_pull](int64_t i, Vec gradient, int64_t count) {
    if (mix == nullptr) return;
    // As the sources will read it, so that a lone source's pull cancels the mean.
    const Vec rounded = std::is_same_v<T, Bf16> ? widen(narrow(gradient)) : gradient;
    store(kept + i, gradient, count);
    mean_pull += rounded * load(mix + i, count);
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
  with_type(norm.unit.type, [&]<typename T>() {
    RowTasks(norm.tokens, norm.width * (near_count + 1), kTileTokens)
        .run_summing(sums, norm.width * (1 + born.readers),
                     [&](int64_t begin, int64_t end, float* partial) { propagate<T>(*this, begin, end, partial); });
  });
}

}  // namespace depthroute::ops::cpu
