#pragma once

// With a = softmax(e) and the gradient g of the norm's input, a reader gives its source s the gradient
// (gate · a + 1 if it adds the total) · g as a value, and gives its score the gradient gate · a · (g · s - g · mix).

#include "ops/readout/readout_cuda.cuh"

namespace depthroute::ops::cuda {

// Each array is [readers of a batch][sources].
template <int Sources, int Warps>
struct StagedGather {
  float weights[kBatch * Sources];
  float shares[kBatch * Sources];  // gate · a
  float means[kBatch * Sources];
  float dots[Warps][kBatch * Sources];  // each warp's part of g · s
};

template <>
struct Staged<GatherReaders> : StagedGather<kGroup, kMostThreads<GatherReaders> / kWarp> {};
template <>
struct Staged<FinishSource> : StagedGather<1, kMostThreads<FinishSource> / kWarp> {};

// One turn over the columns. It adds the sources' gradients as values to `sums`, and writes the gradients of their
// scores, or on later turns adds to them.
template <Format F, int Sources, int Warps>
DEPTHROUTE_DEVICE void gather(const Block<F>& block, StagedGather<Sources, Warps>& staged, const Gathering* sources,
                              int count, const Readers& readers, int64_t token, int64_t column, bool active,
                              bool is_first_turn, typename Block<F>::Values (&sums)[Sources]) {
  using Values = typename Block<F>::Values;
  const int64_t offset = token * block.grid.width + column;
  Values values[Sources] = {};
  DEPTHROUTE_UNROLLED for (int i = 0; i < Sources; ++i) {
    if (i < count && active) values[i] = block.load(sources[i].values, offset);
  }
  // For the scores, each thread serves one source and every so many readers.
  const bool has_source = thread_index() % Sources < count;
  const Gathering& own = sources[thread_index() % Sources];

  DEPTHROUTE_ROLLED for (int first = 0; first < readers.table.count; first += kBatch) {
    const int batch = batch_size(first, readers.table.count);
    DEPTHROUTE_ROLLED for (int i = thread_index(); i < batch * Sources; i += block.grid.threads) {
      const Reader reader = entry_of(readers.table, first + i / Sources);
      const float score = has_source ? own.scores[token * own.score_stride + first + i / Sources] : -INFINITY;
      const float share = fast_exp(score - reader.logsumexp[token]) * (reader.gate != nullptr ? *reader.gate : 1);
      staged.means[i] = reader.mix_dots[token];
      staged.shares[i] = share;
      staged.weights[i] = readers.add_total ? share + 1 : share;
    }
    sync_block();
    fetching_ahead<4>(
        batch, [&](int index) { return block.fetch(entry_of(readers.table, first + index).gradient, offset); },
        [&](int index, const auto& fetched) {
          const Values gradient = block.unpack(fetched);
          const Pack<Sources> weights = load_pack<Sources>(staged.weights + index * Sources);
          DEPTHROUTE_UNROLLED for (int i = 0; i < Sources; ++i) sums[i] = sums[i] + gradient * weights[i];
          write_warp_sums(staged.dots[thread_index() / kWarp] + index * Sources,
                          pack_of<Sources>([&](int i) { return dot(gradient, values[i]); }));
        });
    sync_block();
    DEPTHROUTE_ROLLED for (int i = thread_index(); has_source && i < batch * Sources; i += block.grid.threads) {
      float dot = 0;
      DEPTHROUTE_ROLLED for (int warp = 0; warp < block.grid.threads / kWarp; ++warp) dot += staged.dots[warp][i];
      float& result = own.score_gradients[token * own.score_stride + first + i / Sources];
      result = is_first_turn ? staged.shares[i] * (dot - staged.means[i]) : result + staged.shares[i] * dot;
    }
  }
}

template <Format F>
DEPTHROUTE_DEVICE void run(const GatherReaders& op, const Block<F>& block, Staged<GatherReaders>& staged) {
  block.each_token([&](int64_t token) {
    block.each_turn([&](int64_t column, bool active, bool is_first) {
      typename Block<F>::Values sums[kGroup] = {};
      gather(block, staged, op.sources, op.source_count, op.readers, token, column, active, is_first, sums);
      DEPTHROUTE_UNROLLED for (int i = 0; i < kGroup; ++i) {
        if (i < op.source_count && active)
          block.store(op.sources[i].gradient, token * block.grid.width + column, sums[i]);
      }
    });
  });
}

template <Format F>
DEPTHROUTE_DEVICE void run(const FinishSource& op, const Block<F>& block, Staged<FinishSource>& staged) {
  using Values = typename Block<F>::Values;
  const Gathering& source = op.source;
  block.each_token([&](int64_t token) {
    const int64_t start = token * block.grid.width;
    auto row = kept_row(block);
    block.each_turn([&](int64_t column, bool active, bool is_first) {
      Values sums[1] = {op.has_far_gradient && active ? block.load(source.gradient, start + column) : Values{}};
      gather(block, staged, &source, 1, op.readers, token, column, active, is_first, sums);
      if (active) row.set(column, sums[0]);
    });
    sync_block();
    if (op.product_gradients == nullptr) {
      return block.each_column([&](int64_t column) { block.store(source.gradient, start + column, row.get(column)); });
    }

    // A score is a product times the inverse RMS, and through the RMS it draws the source toward zero.
    const float scale = op.inverse_rms[token];
    const int64_t first_score = token * source.score_stride;
    float along = 0;
    DEPTHROUTE_ROLLED for (int column = thread_index(); column < source.score_stride; column += block.grid.threads) {
      const int reader = column % op.head_columns - op.first_column;
      const int64_t place = first_score + column - op.first_column;
      const bool reads = reader >= 0 && reader < op.reader_count;
      const float gradient = reads ? source.score_gradients[place] * scale : 0;
      if (reads) along += gradient * source.scores[place];
      store_one(block.grid.type, op.product_gradients, first_score + column, gradient);
    }
    const float shrink = block.mean_of(block.sum(along) * scale);
    block.each_column([&](int64_t column) {
      block.store(source.gradient, start + column,
                  row.get(column) - block.load(source.values, start + column) * shrink);
    });
  });
}

}  // namespace depthroute::ops::cuda
