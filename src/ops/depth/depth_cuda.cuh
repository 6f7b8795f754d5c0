#pragma once

// The forward pass reads each source once, under a running softmax. The backward pass needs the mean of the dots
// before it can finish any source, and so reads them twice.

#include "ops/cuda/block.cuh"
#include "ops/depth/depth_cuda.h"

namespace depthroute::ops::cuda {

// Calls body(index, each_pack) for each source, where each_pack(use) calls use(column, values) over this thread's
// columns. The first of them was fetched ahead.
template <Format F, typename Body>
DEPTHROUTE_DEVICE void each_source(const DepthSources& sources, const Block<F>& block, int64_t start,
                                   const Body& body) {
  const int64_t first = block.first_column() < block.grid.width ? block.first_column() : 0;
  const auto fetch = [&](int index) { return block.fetch(entry_of(sources.table, index).values, start + first); };
  fetching_ahead<3>(sources.table.count, fetch, [&](int index, const auto& fetched) {
    body(index, [&](const auto& use) {
      block.each_column([&](int64_t column) {
        const void* values = entry_of(sources.table, index).values;
        use(column, block.unpack(column == first ? fetched : block.fetch(values, start + column)));
      });
    });
  });
}

template <Format F>
DEPTHROUTE_DEVICE void run(const AttendToDepth& op, const Block<F>& block) {
  using Values = typename Block<F>::Values;
  const DepthSources& sources = op.sources;
  block.each_token([&](int64_t token) {
    const int64_t start = token * block.grid.width;
    float* weights = sources.weights + token * sources.table.count;
    auto sum = kept_row(block);
    RunningSoftmax softmax;
    each_source(sources, block, start, [&](int index, const auto& each_pack) {
      Pack<2> sums{};
      each_pack([&](int64_t column, const Values& values) {
        sums = sums + Pack<2>{{dot(values, values), dot(values, block.load_floats(sources.query + column))}};
      });
      sums = block.sums(sums);
      const float score = sums[1] * block.inverse_rms(sums[0], sources.eps);
      if (thread_index() == 0) weights[index] = score;
      const RunningSoftmax::Step step = softmax.add(score);
      each_pack([&](int64_t column, const Values& values) {
        sum.set(column, (index > 0 ? sum.get(column) : Values{}) * step.old_share + values * step.weight);
      });
    });
    const float share = fast_inverse(softmax.total);
    block.each_column([&](int64_t column) { block.store(op.mix, start + column, sum.get(column) * share); });
    sync_block();
    for (int index = thread_index(); index < sources.table.count; index += block.grid.threads) {
      weights[index] = fast_exp(weights[index] - softmax.peak) * share;
    }
  });
}

template <Format F>
DEPTHROUTE_DEVICE void run(const AttendToDepthBackward& op, const Block<F>& block) {
  using Values = typename Block<F>::Values;
  const DepthSources& sources = op.sources;
  ColumnSums<Block<F>::kLanes> query_sums(block.own_sums(), block.is_wide());
  block.each_token([&](int64_t token) {
    const int64_t start = token * block.grid.width;
    const float* weights = sources.weights + token * sources.table.count;
    const auto gradient_at = [&](int64_t column) { return block.load(op.mix_gradient, start + column); };
    float mix_dot = 0;
    each_source(sources, block, start, [&](int index, const auto& each_pack) {
      each_pack(
          [&](int64_t column, const Values& values) { mix_dot += weights[index] * dot(values, gradient_at(column)); });
    });
    mix_dot = block.sum(mix_dot);

    each_source(sources, block, start, [&](int index, const auto& each_pack) {
      Pack<4> sums{};
      each_pack([&](int64_t column, const Values& values) {
        const Values query = block.load_floats(sources.query + column);
        sums = sums + Pack<4>{{dot(values, values), dot(values, query), dot(values, gradient_at(column)), 0}};
      });
      sums = block.sums(sums);
      const float scale = block.inverse_rms(sums[0], sources.eps);
      const float weight = weights[index];
      const float along_query = weight * (sums[2] - mix_dot) * scale;
      const float shrink = block.mean_of(along_query * sums[1] * scale * scale);
      void* result = entry_of(sources.table, index).gradient;
      each_pack([&](int64_t column, const Values& values) {
        const Values query = block.load_floats(sources.query + column);
        block.store(result, start + column, gradient_at(column) * weight + query * along_query - values * shrink);
        query_sums.add(column, values * along_query);
      });
    });
  });
  query_sums.finish();
}

}  // namespace depthroute::ops::cuda
