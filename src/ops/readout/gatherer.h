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
           int64_t width, int64_t heads)
      : sources_(sources),
        source_count_(source_count),
        readers_(readers),
        reader_count_(reader_count),
        width_(width),
        heads_(heads) {}

  // For `count` ≤ kLanes tokens, writes the scores' gradients, and each source's Σ a·g to result(source, token).
  // The readers' gradients for a token are not read until prepare(token) has run.
  template <typename Result, typename Prepare, typename Locate>
  void gather(int64_t first, int64_t count, const Prepare& prepare, const Locate& result) const {
    for_each_head([&](int64_t source, int64_t head) { weigh(first, source, head); });
    Result* results[MostSources] = {};
    prepare(first);
    for (int64_t token = first; token < first + count; ++token) {
      if (token + 1 < first + count) prepare(token + 1);
      for (int64_t source = 0; source < source_count_; ++source) {
        results[source] = result(source, token);
        prefetch(row<T>(sources_[source].source.values, token + 4), width_);
      }
      mixer_.mix(token, results);
      for (int64_t source = 0; source < source_count_; source += kSourcesAtOnce)
        find_dots<kSourcesAtOnce>(token, source);
    }
    for_each_head([&](int64_t source, int64_t head) { write_score_gradients(first, count, source, head); });
  }

 private:
  static constexpr int kQuad = 4;
  static constexpr int kSourcesAtOnce = lesser(MostSources, kAccumulators / kQuad);

  template <typename Body>
  void for_each_head(const Body& body) const {
    for (int64_t source = 0; source < source_count_; ++source) {
      for (int64_t head = 0; head < heads_; ++head) body(source, head);
    }
  }

  float* weights(int64_t source, int64_t head, int64_t reader) const {
    return weights_.data() + ((source * heads_ + head) * reader_count_ + reader) * kLanes;
  }

  // For each token a vector, whose lane i holds a part of g·s for the reader i mod 4 of a quad.
  float* dots(int64_t source, int64_t head, int64_t quad) const {
    return dots_.data() + ((source * heads_ + head) * quads_ + quad) * kDotStride;
  }

  void weigh(int64_t token, int64_t source, int64_t head) const {
    const ScoreTable& scores = sources_[source].source.scores;
    const int64_t own = head_offset(heads_, token, head);
    for (int64_t index = 0; index < reader_count_; ++index) {
      const Reader& reader = readers_[index];
      const int64_t offset = score_offset(scores, token, index * heads_ + head);
      prefetch(scores.data + offset + scores.tile_stride, 1);
      prefetch(sources_[source].score_gradients + offset, 1);
      store(weights(source, head, index),
            reader.gate * exponential(load(scores.data + offset) - load(reader.logsumexp + own)));
    }
    mixer_.set_weights(source, head, [&](int64_t reader) {
      return load(weights(source, head, reader)) + (readers_[reader].adds_total ? 1.0F : 0.0F);
    });
  }

  template <int Sources>
  void find_dots(uint64_t token, int64_t first) const {
    if constexpr (Sources > 1) {
      if (source_count_ - first < Sources) return find_dots<Sources - 1>(token, first);
    }
    const T* values[Sources];
    DEPTHROUTE_UNROLL for (int i = 0; i < Sources; ++i) values[i] = row<T>(sources_[first + i].source.values, token);
    for (int64_t quad = 0; quad < quads_; ++quad) {
      const T* gradients[kQuad];
      DEPTHROUTE_UNROLL for (int j = 0; j < kQuad; ++j) {
        const Rows& rows = readers_[lesser(quad * kQuad + j, reader_count_ - 1)].gradient;
        gradients[j] = static_cast<const T*>(rows.data) + token * rows.stride;
      }
      for (int64_t head = 0; head < heads_; ++head) {
        Vec sums[Sources][kQuad] = {};
        const auto add = [&](int64_t column, int64_t count) __attribute__((always_inline)) {
          Vec own[Sources];
          DEPTHROUTE_UNROLL for (int i = 0; i < Sources; ++i) own[i] = load_words<T>(values[i] + column, count);
          DEPTHROUTE_UNROLL for (int j = 0; j < kQuad; ++j) {
            const Vec words = load_words<T>(gradients[j] + column, count);
            DEPTHROUTE_UNROLL for (int i = 0; i < Sources; ++i) sums[i][j] = multiply_add<T>(sums[i][j], own[i], words);
          }
        };
        constexpr int64_t kStep = kLanes * kDepth<T>;
        int64_t column = head * head_width_;
        const int64_t end = column + head_width_;
        for (; column + kStep <= end; column += kStep) add(column, kStep);
        if (column < end) add(column, end - column);
        DEPTHROUTE_UNROLL for (int i = 0; i < Sources; ++i) {
          store(dots(first + i, head, quad) + token % kLanes * kLanes, fold_each<Sum, kQuad>(sums[i]));
        }
      }
    }
  }

  void write_score_gradients(int64_t token, int64_t count, int64_t source, int64_t head) const {
    const GatheringSource& target = sources_[source];
    for (int64_t quad = 0; quad < quads_; ++quad) {
      Vec square[kLanes];
      DEPTHROUTE_UNROLL for (int64_t i = 0; i < kLanes; ++i) square[i] = load(dots(source, head, quad) + i * kLanes);
      transpose(square);
      DEPTHROUTE_UNROLL for (int64_t j = 0; j < kQuad; ++j) {
        const int64_t reader = quad * kQuad + j;
        if (reader >= reader_count_) break;
        Vec dot = -load(readers_[reader].mix_dots + head_offset(heads_, token, head));
        DEPTHROUTE_UNROLL for (int64_t i = j; i < kLanes; i += kQuad) dot += square[i];
        store(target.score_gradients + score_offset(target.source.scores, token, reader * heads_ + head),
              keep_lanes(load(weights(source, head, reader)) * dot, 0, count, 0));
      }
    }
  }

  // One vector more than it needs, or all of one token's would share a few cache sets.
  static constexpr int64_t kDotStride = (kLanes + 1) * kLanes;

  const GatheringSource* sources_;
  int64_t source_count_;
  const Reader* readers_;
  int64_t reader_count_;
  int64_t width_;
  int64_t heads_;
  int64_t head_width_ = width_ / heads_;
  int64_t quads_ = divide_up(reader_count_, kQuad);
  Mixer<T> mixer_{reader_count_, source_count_, width_, heads_,
                  [this](int64_t index) { return readers_[index].gradient; }};
  Scratch weights_{source_count_ * heads_ * reader_count_ * kLanes};
  Scratch dots_{source_count_ * heads_ * quads_ * kDotStride};
};

}  // namespace DEPTHROUTE_ISA
}  // namespace depthroute::ops::cpu
