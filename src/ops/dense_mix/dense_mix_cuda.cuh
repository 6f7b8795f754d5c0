#pragma once

#include "ops/cuda/block.cuh"
#include "ops/dense_mix/dense_mix_cuda.h"

namespace depthroute::ops::cuda {

// One token's weights of one state, with zeros for the ways that there are not.
template <typename Kernel>
DEPTHROUTE_DEVICE Pack<kDenseWays> state_weights(const Kernel& op, int64_t token, int state) {
  const float* weights = op.weights + token * op.ways * op.states.count + state;
  return pack_of<kDenseWays>([&](int way) { return way < op.ways ? weights[way * op.states.count] : 0; });
}

template <Format F>
DEPTHROUTE_DEVICE void run(const DenseMix& op, const Block<F>& block) {
  using Values = typename Block<F>::Values;
  block.each_token([&](int64_t token) {
    block.each_column([&](int64_t column) {
      const int64_t offset = token * block.grid.width + column;
      Values sums[kDenseWays] = {};
      fetching_ahead<4>(
          op.states.count, [&](int state) { return block.load_floats(entry_of(op.states, state).values + offset); },
          [&](int state, const Values& values) {
            const Pack<kDenseWays> weights = state_weights(op, token, state);
            DEPTHROUTE_UNROLLED for (int way = 0; way < kDenseWays; ++way) sums[way] =
                sums[way] + values * weights[way];
          });
      DEPTHROUTE_UNROLLED for (int way = 0; way < kDenseWays; ++way) {
        if (way < op.ways) store_pack(op.sums[way] + offset, sums[way]);
      }
    });
  });
}

// Each warp's part of the products of the ways' gradients with a batch of states. Adding those up once for the batch
// spares a barrier for each state.
template <>
struct Staged<DenseMixBackward> {
  static constexpr int kStates = 32;

  float dots[kMostThreads<DenseMixBackward> / kWarp][kStates * kDenseWays];
};

template <Format F>
DEPTHROUTE_DEVICE void run(const DenseMixBackward& op, const Block<F>& block, Staged<DenseMixBackward>& staged) {
  using Values = typename Block<F>::Values;
  struct Fetched {
    Values values;
    Values total;
  };
  constexpr int kStates = Staged<DenseMixBackward>::kStates;
  const int count = op.states.count;
  block.each_token([&](int64_t token) {
    block.each_turn([&](int64_t column, bool active, bool is_first_turn) {
      const int64_t offset = token * block.grid.width + column;
      Values gradients[kDenseWays];
      DEPTHROUTE_UNROLLED for (int way = 0; way < kDenseWays; ++way) {
        gradients[way] = block.floats_or_zero(op.gradients[way], offset);
      }
      DEPTHROUTE_ROLLED for (int first = 0; first < count; first += kStates) {
        const int batch = count - first < kStates ? count - first : kStates;
        const auto fetch = [&](int index) {
          const MixedState state = entry_of(op.states, first + index);
          if (!active) return Fetched{};
          return Fetched{block.load_floats(state.values + offset), block.floats_or_zero(state.later, offset)};
        };
        fetching_ahead<3>(batch, fetch, [&](int index, Fetched state) {
          const Pack<kDenseWays> weights = state_weights(op, token, first + index);
          DEPTHROUTE_UNROLLED for (int way = 0; way < kDenseWays; ++way) {
            state.total = state.total + gradients[way] * weights[way];
          }
          if (active) store_pack(entry_of(op.states, first + index).total + offset, state.total);
          write_warp_sums(staged.dots[thread_index() / kWarp] + index * kDenseWays,
                          pack_of<kDenseWays>([&](int way) { return dot(gradients[way], state.values); }));
        });
        sync_block();
        DEPTHROUTE_ROLLED for (int i = thread_index(); i < batch * kDenseWays; i += block.grid.threads) {
          if (i % kDenseWays >= op.ways) continue;
          float& result = op.weight_gradients[(token * op.ways + i % kDenseWays) * count + first + i / kDenseWays];
          float sum = is_first_turn ? 0 : result;
          DEPTHROUTE_ROLLED for (int warp = 0; warp < block.grid.threads / kWarp; ++warp) sum += staged.dots[warp][i];
          result = sum;
        }
        sync_block();
      }
    });
  });
}

}  // namespace depthroute::ops::cuda
