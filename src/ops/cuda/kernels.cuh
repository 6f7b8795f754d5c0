#pragma once

// Every kernel, for whatever runs them.

#include <type_traits>

#include "ops/cuda/backend.h"
#include "ops/dense_mix/dense_mix_cuda.cuh"
#include "ops/depth/depth_cuda.cuh"
#include "ops/embedding/value_embedding_cuda.cuh"
#include "ops/heads/heads_cuda.cuh"
#include "ops/loss/loss_cuda.cuh"
#include "ops/norm/norm_cuda.cuh"
#include "ops/readout/readout_cuda.cuh"
#include "ops/readout/readout_cuda_backward.cuh"
#include "ops/streams/streams_cuda.cuh"
#include "ops/sum/sum_cuda.cuh"
#include "ops/swiglu/swiglu_cuda.cuh"

namespace depthroute::ops::cuda {

template <Format F>
DEPTHROUTE_DEVICE void run(const StoreWords& op, const Block<F>& block) {
  DEPTHROUTE_ROLLED for (int i = thread_index(); i < op.count; i += block.grid.threads) op.target[i] = op.words[i];
}

// All that one thread does.
template <typename Kernel, Format F>
DEPTHROUTE_DEVICE void run_thread(const Kernel& kernel, const Grid& grid, SharedMemory<Kernel>& shared) {
  const Block<F> block = {grid, shared.partials};
  if (grid.sum_count > 0) {
    DEPTHROUTE_ROLLED for (int64_t i = thread_index(); i < grid.sum_count; i += grid.threads) block.own_sums()[i] = 0;
    sync_block();
  }
  if constexpr (std::is_empty_v<Staged<Kernel>>) {
    run(kernel, block);
  } else {
    run(kernel, block, shared.staged);
  }
}

template <Format F>
using FormatTag = std::integral_constant<Format, F>;

// Calls use(kernel, tag) with the launch's kernel and format as types.
template <typename Use>
void with_instance(const Launch& launch, const Use& use) {
  std::visit(
      [&](const auto* kernel) {
        switch (launch.format) {
          case Format::bf16:
            return use(*kernel, FormatTag<Format::bf16>());
          case Format::f16:
            return use(*kernel, FormatTag<Format::f16>());
          case Format::f32:
            return use(*kernel, FormatTag<Format::f32>());
          case Format::scalars:
            return use(*kernel, FormatTag<Format::scalars>());
        }
      },
      launch.kernel);
}

}  // namespace depthroute::ops::cuda
