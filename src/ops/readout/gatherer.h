#pragma once

// With the weights a = softmax(e) and a reader's gradient g, a source s gets Σ a·g over its readers, and its score gets
// a·(g·s - g·mix). Neither needs another source, so each source gathers once, when all its readers are done.

#include "ops/readout/mixing.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {

template <typename T, int MostSources>
class Gatherer {
 public:
  Gatherer(const GatheringSource* sources, int64_t source_count, const Reader* readers, int64_t reader_count,
           int64_t width)
      : sources_(sources), source_count_(source_count), readers_(readers), reader_count_(reader_count), width_(width) {}

  // For `count` ≤ kLanes tokens, writes the scores' gradients, and each source's Σ a·g to result(source, token).
  // The readers' gradients for a token are not read until prepare(token) has run.
  template <typename Result, typename Prepare, typename Locate>
  void gather(int64_t first, int64_t count, const Prepare& prepare, const Locate& result) const {
    for (int64_t source = 0; source < source_count_; ++source) weigh(first, source);
    Result* results[MostSources] = {};
    prepare(first);
    for (int64_t token = first; token < first + count; ++token) {
      if (token + 1 < first + count) prepare(token + 1);
      for (int64_t source = 0; source < source_count_; ++source) {
        results[source] = result(source, token);
        prefetch(row<T>(sources_[source].source.values, token + 4), width_);
      }
      mixer_.mix(token, results);
      for (int64_t source = 0; source < source_count_; source += kSourcesAtOnce) pull<kSourcesAtOnce>(token, source);
    }
    for (int64_t source = 0; source < source_count_; ++source) write_score_gradients(first, count, source);
  }

 private:
  static constexpr int kQuad = 4;
  static constexpr int kSourcesAtOnce = lesser(MostSources, kAccumulators == 24 ? 6 : 2);

  float* weights(int64_t source, int64_t reader) const {
    return weights_.data() + (source * reader_count_ + reader) * kLanes;
  }
  // For each token a vector, whose quarters hold the partial sums of g·s for four readers.
  float* pulls(int64_t source, int64_t quad) const { return pulls_.data() + (source * quads_ + quad) * kPullStride; }

  void weigh(int64_t token, int64_t source) const {
    const ScoreTable& scores = sources_[source].source.scores;
    for (int64_t index = 0; index < reader_count_; ++index) {
      const Reader& reader = readers_[index];
      const Vec score = load(scores.data + score_offset(scores, token, index));
      prefetch(scores.data + score_offset(scores, token + kLanes, index), 1);
      prefetch(sources_[source].score_gradients + score_offset(scores, token, index), 1);
      store(weights(source, index), reader.gate * exponential(score - load(reader.log_totals + token)));
    }
    mixer_.set_weights(source, [&](int64_t reader) {
      return load(weights(source, reader)) + (readers_[reader].adds_total ? 1.0F : 0.0F);
    });
  }

  template <int Sources>
  void pull(int64_t token, int64_t first) const {
    if constexpr (Sources > 1) {
      if (source_count_ - first < Sources) return pull<Sources - 1>(token, first);
    }
    const T* values[Sources];
    DEPTHROUTE_UNROLL for (int i = 0; i < Sources; ++i) values[i] = row<T>(sources_[first + i].source.values, token);
    for (int64_t quad = 0; quad < quads_; ++quad) {
      const T* gradients[kQuad];
      DEPTHROUTE_UNROLL for (int j = 0; j < kQuad; ++j) {
        gradients[j] = row<T>(readers_[lesser(quad * kQuad + j, reader_count_ - 1)].gradient, token);
      }
      Vec sums[Sources][kQuad] = {};
      const auto add = [&](int64_t column, int64_t count) __attribute__((always_inline)) {
        Vec words[kQuad];
        DEPTHROUTE_UNROLL for (int j = 0; j < kQuad; ++j) words[j] = load_words<T>(gradients[j] + column, count);
        DEPTHROUTE_UNROLL for (int i = 0; i < Sources; ++i) {
          const Vec value = load_words<T>(values[i] + column, count);
          DEPTHROUTE_UNROLL for (int j = 0; j < kQuad; ++j) sums[i][j] = multiply_add<T>(sums[i][j], value, words[j]);
        }
      };
      constexpr int64_t kStep = kLanes * kDepth<T>;
      int64_t column = 0;
      for (; column + kStep <= width_; column += kStep) add(column, kStep);
      if (column < width_) add(column, width_ - column);
      DEPTHROUTE_UNROLL for (int i = 0; i < Sources; ++i) {
        store(pulls(first + i, quad) + token % kLanes * kLanes, sum_each<kQuad>(sums[i]));
      }
    }
  }

  void write_score_gradients(int64_t token, int64_t count, int64_t source) const {
    const GatheringSource& target = sources_[source];
    for (int64_t quad = 0; quad < quads_; ++quad) {
      Vec square[kLanes];
      DEPTHROUTE_UNROLL for (int64_t i = 0; i < kLanes; ++i) square[i] = load(pulls(source, quad) + i * kLanes);
      transpose(square);
      DEPTHROUTE_UNROLL for (int64_t j = 0; j < kQuad; ++j) {
        const int64_t reader = quad * kQuad + j;
        if (reader >= reader_count_) break;
        Vec pull = -load(readers_[reader].mean_pulls + token, count);
        DEPTHROUTE_UNROLL for (int64_t i = 0; i < kLanes / kQuad; ++i) pull += square[j * (kLanes / kQuad) + i];
        store(target.score_gradients + score_offset(target.source.scores, token, reader),
              keep_lanes(load(weights(source, reader)) * pull, 0, count, 0));
      }
    }
  }

  // One vector more than it needs, or all of one token's would share a few cache sets.
  static constexpr int64_t kPullStride = (kLanes + 1) * kLanes;

  const GatheringSource* sources_;
  int64_t source_count_;
  const Reader* readers_;
  int64_t reader_count_;
  int64_t width_;
  int64_t quads_ = divide_up(reader_count_, kQuad);
  Mixer<T> mixer_{reader_count_, source_count_, width_, [this](int64_t index) { return readers_[index].gradient; }};
  Scratch weights_{source_count_ * reader_count_ * kLanes};
  Scratch pulls_{source_count_ * quads_ * kPullStride};
};

}  // namespace DEPTHROUTE_ISA
}  // namespace depthroute::ops::cpu
