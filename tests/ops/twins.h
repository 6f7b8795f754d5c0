#pragma once

#include <ATen/Context.h>

#include <cmath>
#include <functional>
#include <vector>

#include "base/machine.h"
#include "cuda/emulator.h"
#include "ops/attention/attention.h"
#include "ops/autograd.h"
#include "ops/cuda/choice.h"
#include "support/every_build.h"

namespace depthroute::testing {

using ops::Tensors;

// Runs a test on each build of the CPU kernels, and on the GPU's path: emulated, and on a GPU if there is one.
class Twins : public EveryBuild {
 public:
  static std::vector<ParamType> cuda_builds() {
    std::vector<ParamType> all;
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
      all.emplace_back("emulated", type);
      if (at::hasCUDA()) all.emplace_back("cuda", type);
    }
    return all;
  }

  static auto builds() {
    std::vector<ParamType> all = cuda_builds();
    for (const std::string& name : ops::instruction_sets())
      all.insert(all.end(), {{name, at::kFloat}, {name, at::kBFloat16}});
    // The CPU has no kernels for float16, and so goes the way of a GPU without nvcc.
    all.emplace_back("portable", at::kHalf);
    return ::testing::ValuesIn(all);
  }

 protected:
  using Op = std::function<Tensors(const Tensors& inputs, at::ScalarType dtype)>;

  void SetUp() override {
    if (!on_cuda_kernels()) return EveryBuild::SetUp();
    ops::set_kernels(ops::Kernels::fused);
    // The thread sanitizer cannot follow OpenMP.
    ops::set_threads(on_gpu() ? available_cores() : 1);
    if (!on_gpu()) ops::cuda::emulate_with(&emulator_);
  }
  void TearDown() override {
    ops::cuda::emulate_with(nullptr);
    EveryBuild::TearDown();
  }

  static bool on_gpu() { return std::get<0>(GetParam()) == "cuda"; }
  static bool on_cuda_kernels() { return on_gpu() || std::get<0>(GetParam()) == "emulated"; }
  static bool on_cpu_kernels() { return !on_cuda_kernels() && dtype() != at::kHalf; }
  static at::Tensor placed(const at::Tensor& tensor) { return tensor.defined() && on_gpu() ? tensor.cuda() : tensor; }
  static at::Tensor beside(const at::Tensor& other, const at::Tensor& tensor) {
    return tensor.defined() ? tensor.to(other.device()) : tensor;
  }

  static double tolerance() { return dtype() == at::kFloat ? 5e-5 : (dtype() == at::kHalf ? 3e-3 : 2e-2); }

  // A width. The CUDA kernels take vectors only where eight divides it.
  int64_t columns(int64_t least, int64_t most) {
    const int64_t width = between(least, most);
    return on_cuda_kernels() && coin() ? (width + 7) / 8 * 8 : width;
  }

  // Half of them have documents, of which some may be empty or lie past the row's end.
  ops::AttentionMask random_mask(int64_t rows, int64_t length, int64_t span, bool with_offsets) {
    return {coin() ? std::get<0>(integers({rows, between(1, 4)}, 0, span + 2).sort()) : at::Tensor(),
            with_offsets ? integers({rows}, 0, span - length) : at::Tensor()};
  }

  static ops::AttentionMask beside(const at::Tensor& other, const ops::AttentionMask& mask) {
    return {beside(other, mask.document_starts), beside(other, mask.offsets)};
  }

  bool expects_same_bits_ = true;

  // Runs `op` on the fused kernels, and on the plain twins in float32, and compares all outputs and all gradients.
  // Any input or output may be undefined. A second fused run must give the same bits.
  void expect_agreement(const Tensors& inputs, const Op& op, double slack = 1, double floor = 1e-3) {
    Tensors seeds;
    const Tensors got = outputs_and_gradients(inputs, op, ops::Kernels::fused, seeds);
    const Tensors again = outputs_and_gradients(inputs, op, ops::Kernels::fused, seeds);
    const Tensors expected = outputs_and_gradients(inputs, op, ops::Kernels::plain, seeds);
    ASSERT_EQ(got.size(), expected.size());
    for (size_t i = 0; i < got.size(); ++i) {
      const std::string what =
          i < seeds.size() ? "output " + std::to_string(i) : "gradient " + std::to_string(i - seeds.size());
      ASSERT_EQ(got[i].defined(), expected[i].defined()) << what;
      if (!got[i].defined()) continue;
      // A scalar's gradient is one sum of many terms that cancel, so its error is judged against their size.
      const bool one_sum = i >= seeds.size() && got[i].dim() == 0;
      const double least_scale = one_sum ? floor * std::sqrt(got[0].numel()) : floor;
      EXPECT_TRUE(is_near(got[i], expected[i], tolerance() * slack, least_scale)) << what;
      EXPECT_TRUE(!expects_same_bits_ || got[i].equal(again[i])) << what << " differs between two runs";
    }
  }

 private:
  Tensors outputs_and_gradients(const Tensors& inputs, const Op& op, ops::Kernels kernels, Tensors& seeds) {
    const bool plain = kernels == ops::Kernels::plain;
    Tensors leaves;
    for (const at::Tensor& input : inputs) {
      leaves.push_back(input.defined() ? (plain ? input.to(at::kFloat) : placed(input)).detach().requires_grad_()
                                       : input);
    }
    ops::set_kernels(kernels);
    Tensors results = op(leaves, plain ? at::kFloat : dtype());
    at::Tensor total;
    for (size_t i = 0; i < results.size(); ++i) {
      if (i == seeds.size()) seeds.push_back(results[i].defined() ? normal(results[i].sizes(), dtype()) : at::Tensor());
      if (!results[i].defined()) continue;
      const at::Tensor term = results[i].cpu().to(at::kFloat).mul(seeds[i].to(at::kFloat)).sum();
      total = total.defined() ? total.add(term) : term;
    }
    total.backward();
    ops::set_kernels(ops::Kernels::fused);
    for (const at::Tensor& leaf : leaves) {
      results.push_back(!leaf.defined() || leaf.grad().defined() ? (leaf.defined() ? leaf.grad() : leaf)
                                                                 : leaf.new_zeros(leaf.sizes()));
    }
    for (at::Tensor& result : results) result = result.defined() ? result.cpu() : result;
    return results;
  }

  Emulator emulator_;
};

}  // namespace depthroute::testing
