// What is particular to the CUDA kernels: their formats, wide rows, long tables and full blocks. tests/ops runs them
// over random shapes too.

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "ops/cuda/timing.h"
#include "ops/dense_and_value_ops.h"
#include "ops/depth_op.h"
#include "ops/heads/heads.h"
#include "ops/loss/loss.h"
#include "ops/readout/readout.h"
#include "ops/stream_ops.h"
#include "ops/sum/sum.h"
#include "ops/swiglu/swiglu.h"
#include "ops/twins.h"

namespace depthroute::testing {
namespace {

class CudaKernels : public DenseAndValueOps {
 protected:
  // Tokens and width.
  using Shape = std::vector<int64_t>;

  static int64_t lanes() { return dtype() == at::kFloat ? 4 : 8; }
  at::Tensor vector_of(int64_t width) { return normal({width}, dtype()).to(at::kFloat); }

  Tensors with_rows(Tensors inputs, int64_t count, const Shape& shape) {
    for (int64_t i = 0; i < count; ++i) inputs.push_back(normal(shape, dtype()));
    return inputs;
  }

  void check_norm(const Shape& shape) {
    const Tensors inputs = {normal(shape, at::kFloat), normal(shape, dtype()), vector_of(shape[1]),
                            vector_of(shape[1])};
    expect_agreement(inputs, [](const Tensors& x, at::ScalarType type) {
      const ops::StreamStep step = ops::add_norm(x[0], x[1], {x[2], 1e-5, type, true, x[3]});
      return Tensors{step.stream, step.normed};
    });
  }

  // Delta's readouts, with a null source, a gate and a LayerNorm.
  void check_readouts(const Shape& shape, int64_t count, int64_t heads = 1) {
    const int64_t width = shape[1];
    const Tensors shared = {normal({count, width}, dtype(), 1 / std::sqrt(width)).to(at::kFloat), vector_of(width),
                            normal({}, at::kFloat), vector_of(width), vector_of(width)};
    const auto chain = [&](const Tensors& x, at::ScalarType type) {
      const auto readouts = ops::begin_readouts({x[0], type, shape[0], /*sum_sources=*/true, heads});
      Tensors outputs;
      for (int64_t index = 0; index < count; ++index) {
        const ops::Source source = {x[shared.size() + index], index, count};
        outputs.push_back(readouts->next({{}, {}, source, x[1], x[2], {x[3], 1e-3, type, true, x[4]}}).normed);
      }
      return outputs;
    };
    expect_agreement(with_rows(shared, count, shape), chain, 2, 1);
  }

  void check_depth_attention(const Shape& shape, int64_t count) {
    expect_agreement(with_rows({vector_of(shape[1]).div(std::sqrt(shape[1]))}, count, shape),
                     [](const Tensors& x, at::ScalarType) { return Tensors{depth_op(x)}; });
  }

  void check_sum(const Shape& shape, int64_t count) {
    expect_agreement(with_rows({vector_of(count), normal(shape, at::kFloat)}, count - 1, shape),
                     [](const Tensors& x, at::ScalarType type) {
                       return Tensors{ops::weighted_sum({x.begin() + 1, x.end()}, x[0], type)};
                     });
  }

  void check_heads(int64_t tokens, int64_t query_heads, int64_t width) {
    const at::Tensor angles = normal({1, tokens, width / 2}, at::kFloat, 3);
    const Tensors inputs = {normal({1, tokens, (query_heads + 2) * width}, dtype()), vector_of(width),
                            vector_of(width)};
    expect_agreement(inputs, [&](const Tensors& x, at::ScalarType) {
      const at::Tensor turns = beside(x[0], angles);
      const ops::Heads heads =
          ops::split_heads(x[0], {query_heads, 1, 1, width, x[1], x[2], 1e-3}, {turns.cos(), turns.sin()});
      return Tensors{heads.queries, heads.keys, heads.values};
    });
  }

  void check_swiglu_and_loss(const Shape& shape) {
    expect_agreement({normal({shape[0], 2 * shape[1]}, dtype())},
                     [](const Tensors& x, at::ScalarType) { return Tensors{ops::swiglu(x[0])}; });
    const at::Tensor targets = integers({shape[0]}, 0, shape[1] - 1);
    targets[0] = -1;
    expect_agreement({normal({shape[0], 8}, dtype()), normal({shape[1], 8}, dtype(), 0.3)},
                     [&](const Tensors& x, at::ScalarType) {
                       return Tensors{ops::cross_entropy(x[0], x[1], beside(x[0], targets), 0.5)};
                     });
  }

  void check_all(const Shape& shape, int64_t readouts) {
    check_norm(shape);
    check_readouts(shape, readouts);
    check_depth_attention(shape, 4);
    check_sum(shape, 5);
    check_dense_mix(shape, 5);
    check_value_embedding(1, shape[0], 2, shape[1]);
    check_swiglu_and_loss(shape);
  }

  static std::set<std::string> kernels_profiled() {
    std::set<std::string> names;
    for (const ops::KernelProfile& kernel : ops::cuda::stop_profile()) names.insert(kernel.name);
    return names;
  }
};

INSTANTIATE_TEST_SUITE_P(On, CudaKernels, ::testing::ValuesIn(CudaKernels::cuda_builds()), CudaKernels::name);

// The sanitizers run this one.
TEST_P(CudaKernels, EveryKernel) {
  ops::cuda::start_profile();
  // A second warp that is nearly idle, a row wider than the emulator's blocks, and one of those without vectors.
  for (const int64_t width : {33 * lanes(), 65 * lanes(), int64_t{67}}) check_all({4, width}, 10);
  // More heads than warps, heads wider than a block, and heads that no vector divides.
  for (const int64_t width : {2 * lanes(), 65 * lanes(), lanes() / 2}) check_readouts({2, 6 * width}, 10, 6);
  check_heads(4, 9, 8 * lanes());
  check_heads(4, 20, 8 * lanes());
  check_heads(4, 2, 70);
  EXPECT_THAT(kernels_profiled(), ::testing::IsSupersetOf({"norm",
                                                           "norm backward",
                                                           "readout and norm",
                                                           "readout: old sources",
                                                           "readout backward: norm",
                                                           "readout backward: far readers",
                                                           "readout backward: near readers",
                                                           "depth attention",
                                                           "depth attention backward",
                                                           "dense mix",
                                                           "dense mix backward",
                                                           "value embedding",
                                                           "value embedding backward",
                                                           "weighted sum",
                                                           "weighted sum backward",
                                                           "QK-norm and RoPE",
                                                           "QK-norm and RoPE backward",
                                                           "swiglu",
                                                           "swiglu backward",
                                                           "softmax and loss"}));
}

using CudaStreams = StreamOps;
INSTANTIATE_TEST_SUITE_P(On, CudaStreams, ::testing::ValuesIn(CudaStreams::cuda_builds()), CudaStreams::name);

// And this: rows wider than a block, with vectors and without, and more tokens than one block's threads.
TEST_P(CudaStreams, EveryKernel) {
  for (const Shape& shape : std::vector<Shape>{{2, 4, 520, 3}, {2, 5, 67, 2}, {on_gpu() ? 3000 : 66, 2, 8, 2}}) {
    check_hyper_connections(shape, /*mixes=*/true);
    check_gated_residual(shape);
  }
}

// And this.
TEST_P(CudaKernels, MoreSourcesThanALaunchCarries) {
  check_readouts({2, 8}, 97);
  check_depth_attention({2, 8}, 83);
  check_sum({2, 8}, 240);
  check_dense_mix({2, 8}, 83);
}

TEST_P(CudaKernels, FullBlocks) {
  const Emulator large(ops::cuda::kLargestBlock);
  if (!on_gpu()) ops::cuda::emulate_with(&large);
  // On a GPU, more tokens than blocks can run at once.
  const auto tokens = [](int64_t width) { return on_gpu() ? 1'500'000 / width : 3; };
  for (const int64_t width : {1280, 4096, 4104}) check_all({tokens(width), width}, 10);
  check_readouts({tokens(1280), 1280}, 10, 4);
  check_heads(tokens(1280), 20, 64);
  check_heads(tokens(4096), 70, 128);
}

TEST_P(CudaKernels, RowsThatStartBetweenVectors) {
  const auto shifted = [](const at::Tensor& flat) { return flat.narrow(0, 1, 48).view({3, 16}); };
  expect_agreement(
      {normal({49}, at::kFloat), normal({49}, dtype()), vector_of(17)}, [&](const Tensors& x, at::ScalarType type) {
        const ops::Norm norm = {x[2].narrow(0, 1, 16), 1e-5, type};
        const ops::StreamStep step = ops::add_norm(shifted(x[0]), shifted(x[1]), norm);
        return Tensors{step.normed, ops::add_norm(step.stream, {}, norm).normed, ops::swiglu(shifted(x[1]))};
      });
}

// Refusing it would make the host wait for the device.
TEST_P(CudaKernels, ATargetOutsideTheVocabularyGivesNan) {
  const at::Tensor scores = ops::log_probabilities(placed(normal({1, 8}, dtype())), placed(normal({5, 8}, dtype())),
                                                   placed(integers({1}, 5, 5)));
  EXPECT_TRUE(std::isnan(scores.item<float>()));
}

}  // namespace
}  // namespace depthroute::testing
