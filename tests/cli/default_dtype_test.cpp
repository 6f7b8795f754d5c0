#include <ATen/detail/CUDAHooksInterface.h>
#include <gtest/gtest.h>

#include "ops/runtime.h"

namespace {

int compute_capability = 0;

// Answers as torch's CUDA library does for a GPU of that capability.
struct PretendedGpu final : at::CUDAHooksInterface {
  bool supportsBFloat16ConvolutionWithCuDNNv8() const override { return compute_capability >= 80; }
};

// torch asks its registry once, and a CUDA build has filled it already.
const bool kCanPretend = [] {
  if (at::CUDAHooksRegistry()->Has("CUDAHooks")) return false;
  at::CUDAHooksRegistry()->Register("CUDAHooks", [](at::CUDAHooksArgs) { return std::make_unique<PretendedGpu>(); });
  return true;
}();

TEST(DefaultDtype, IsBfloat16OnlyFromSm80On) {
  if (!kCanPretend) GTEST_SKIP() << "this torch has CUDA's own hooks";
  compute_capability = 75;
  EXPECT_EQ(depthroute::ops::fastest_dtype(c10::kCUDA), c10::kFloat);
  compute_capability = 80;
  EXPECT_EQ(depthroute::ops::fastest_dtype(c10::kCUDA), c10::kBFloat16);
}

}  // namespace
