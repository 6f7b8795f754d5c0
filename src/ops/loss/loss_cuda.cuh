#pragma once

#include "ops/cuda/block.cuh"
#include "ops/loss/loss_cuda.h"

namespace depthroute::ops::cuda {

template <Format F>
DEPTHROUTE_DEVICE void run(const SoftmaxLoss& op, const Block<F>& block) {
  constexpr int kLanes = Block<F>::kLanes;
  block.each_token([&](int64_t token) {
    const int64_t start = token * block.grid.width;
    const auto logits_at = [&](int64_t column) {
      const auto logits = block.load(op.logits, start + column);
      const int words = column + kLanes <= op.vocabulary ? kLanes : static_cast<int>(op.vocabulary - column);
      return pack_of<kLanes>([&](int i) { return i < words ? logits[i] : -INFINITY; });
    };
    const int64_t target = op.targets[token];
    // Read before the barrier, after which it is overwritten.
    const float chosen =
        target >= 0 && target < op.vocabulary ? load_one(block.grid.type, op.logits, start + target) : NAN;

    RunningSoftmax own;
    block.each_column([&](int64_t column) {
      const auto logits = logits_at(column);
      float peak = kLowest;
      DEPTHROUTE_UNROLLED for (int i = 0; i < kLanes; ++i) peak = fmaxf(peak, logits[i]);
      own.add(peak, sum_of(pack_of<kLanes>([&](int i) { return fast_exp(logits[i] - peak); })));
    });
    const RunningSoftmax all = block.template join<1>(own, block.partials);
    if (thread_index() == 0) op.log_probabilities[token] = target < 0 ? 0 : chosen - all.logsumexp();
    if (op.gain == 0) return;

    const float gain = target < 0 ? 0 : op.gain;
    const float share = gain * fast_inverse(all.total);
    block.each_column([&](int64_t column) {
      const auto logits = logits_at(column);
      block.store(op.logits, start + column, pack_of<kLanes>([&](int i) {
                    return fast_exp(logits[i] - all.peak) * share - (target - column == i ? gain : 0);
                  }));
    });
  });
}

}  // namespace depthroute::ops::cuda
