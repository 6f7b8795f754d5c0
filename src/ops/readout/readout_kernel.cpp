#include "ops/cpu/row_tasks.h"
#include "ops/cpu/tile.h"
#include "ops/norm/norm_rows.h"
#include "ops/readout/mixing.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

// A Mixer whose weights are each reader's softmax over the sources. A last output may be their plain sum.
template <typename T>
class SoftmaxMixer : public Mixer<T> {
 public:
  SoftmaxMixer(const ScoredRows* sources, int64_t count, int64_t readers, bool with_total, int64_t width)
      : Mixer<T>(count, readers + (with_total ? 1 : 0), width,
                 [sources](int64_t index) { return sources[index].values; }),
        sources_(sources),
        count_(count),
        last_reader_(readers - 1),
        with_total_(with_total) {}

  void weigh(int64_t token, int64_t reader, float* log_totals) const {
    const auto score = [&](int64_t i) {
      return load(sources_[i].scores.data + score_offset(sources_[i].scores, token, reader));
    };
    Vec peak = broadcast(-kInfinity);
    for (int64_t i = 0; i < count_; ++i) {
      peak = maximum(peak, score(i));
      prefetch(sources_[i].scores.data + score_offset(sources_[i].scores, token + kLanes, reader), 1);
    }
    Vec total{};
    for (int64_t i = 0; i < count_; ++i) {
      const Vec odds = exponential(score(i) - peak);
      store(odds_.data() + i * kLanes, odds);
      total += odds;
    }
    this->set_weights(reader, [&, share = 1.0F / total](int64_t i) { return load(odds_.data() + i * kLanes) * share; });
    store(log_totals + token, peak + logarithm(total));
    if (with_total_ && reader == last_reader_)
      this->set_weights(reader + 1, [&](int64_t i) { return broadcast(sources_[i].in_total ? 1 : 0); });
  }

 private:
  const ScoredRows* sources_;
  int64_t count_;
  int64_t last_reader_;
  bool with_total_;
  Scratch odds_{count_ * kLanes};
};

// Scores a new source against the queries of all its readers: one thin product for each tile of tokens.
template <typename T>
class Scorer {
 public:
  Scorer(const NewSource& born, int64_t width, float eps)
      : born_(born),
        width_(width),
        eps_(eps),
        queries_(left_rows(row<T>(born.queries, 0), born.queries.stride, born.readers, width, query_space_)) {}

  void score(int64_t first, int64_t count) const {
    const Rows& values = born_.source.values;
    float* scores = born_.source.scores.data + score_offset(born_.source.scores, first, 0);
    pack_rows<T>(row<T>(values, first), values.stride, count, width_, tile_.panels);
    multiply<T>(queries_, tile_.panels, {born_.readers, round_up(count, kLanes), words_for<T>(width_)},
                {scores, kTileTokens}, Write::replace);
    for (int64_t i = 0; i < count; i += kLanes) {
      const float* words = tile_.panels.from(i / kPanel * kPanel, 0).data + i % kPanel;
      const Vec scale = 1.0F / square_root(column_squares(words) / static_cast<float>(width_) + eps_);
      store(born_.inverse_rms + first + i, scale);
      for (int64_t reader = 0; reader < born_.readers; ++reader) {
        float* lanes = scores + reader * kTileTokens + i;
        store(lanes, load(lanes) * scale);
      }
    }
  }

 private:
  // In a panel each token has a lane, so no sum across lanes is needed.
  Vec column_squares(const float* words) const {
    Vec sums[4] = {};
    for (int64_t word = 0; word < tile_.panels.words; word += 4) {
      DEPTHROUTE_UNROLL for (int64_t i = 0; i < 4; ++i) {
        const Vec values = word + i < tile_.panels.words ? load(words + (word + i) * kPanel) : Vec{};
        sums[i] = multiply_add<T>(sums[i], values, values);
      }
    }
    return sums[0] + sums[1] + sums[2] + sums[3];
  }

  NewSource born_;
  int64_t width_;
  float eps_;
  PanelScratch<T> query_space_{born_.readers, width_};
  PanelScratch<T> tile_{kTileTokens, width_};
  Left queries_;
};

template <typename T>
void mix_for_group(const MixSources& op, int64_t begin, int64_t end) {
  const SoftmaxMixer<T> mixer(op.sources, op.source_count, op.mix_count, op.total.data != nullptr, op.width);
  T* results[kLargestGroup + 1] = {};
  for (int64_t token = begin; token < end; ++token) {
    for (int64_t reader = 0; reader < op.mix_count; ++reader) {
      if (token % kLanes == 0) mixer.weigh(token, reader, op.mixes[reader].log_totals);
      results[reader] = row<T>(op.mixes[reader].values, token);
    }
    results[op.mix_count] = row<T>(op.total, token);
    mixer.mix(token, results);
  }
}

template <typename T>
void read_out(const Readout& op, int64_t begin, int64_t end) {
  const int64_t width = op.norm.width;
  const Scorer<T> scorer(op.born, width, op.norm.eps);
  const SoftmaxMixer<T> mixer(op.sources, op.source_count, 1, op.adds_total, width);
  const Scratch sum(width);
  const Scratch totals(2 * width);
  const auto total = [&](int64_t token) { return reinterpret_cast<T*>(totals.data() + token % 2 * width); };
  const AddNorm norm = op.norm;
  const bool mixes = op.source_count > 0;
  for (int64_t first = begin; first < end; first += kTileTokens) {
    const int64_t last = lesser(first + kTileTokens, end) - 1;
    if (op.born.readers > 0) scorer.score(first, last + 1 - first);
    // The norm runs a token behind the mix, so that neither waits for the other.
    for (int64_t token = first; token <= last + 1; ++token) {
      if (mixes && token <= last) {
        if (token % kLanes == 0) mixer.weigh(token, 0, op.mix.log_totals);
        T* const results[2] = {row<T>(op.mix.values, token), total(token)};
        mixer.mix(token, results);
      }
      if (token == first) continue;
      if (op.born.readers > 0) prefetch(row<T>(op.born.source.values, token - 1 + kTileTokens), width);
      add_norm_row<T>(norm, token - 1,
                      {row<T>(op.mix.values, token - 1), op.gate, mixes && op.adds_total ? total(token - 1) : nullptr},
                      sum.data());
    }
  }
}

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void MixSources::run<kIsa>() const {
  with_type(mixes[0].values.type, [&]<typename T>() {
    RowTasks(tokens, width * source_count, kTileTokens).run([&](int64_t begin, int64_t end) {
      mix_for_group<T>(*this, begin, end);
    });
  });
}

template <>
void Readout::run<kIsa>() const {
  with_type(norm.normed.type, [&]<typename T>() {
    RowTasks(norm.tokens, norm.width * (source_count + 1), kTileTokens).run([&](int64_t begin, int64_t end) {
      read_out<T>(*this, begin, end);
    });
  });
}

}  // namespace depthroute::ops::cpu
