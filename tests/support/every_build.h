#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <tuple>

#include "base/random.h"
#include "ops/runtime.h"

namespace depthroute::testing {

// Runs a test on each instruction set that this machine has, in both types, with seeded random numbers.
class EveryBuild : public ::testing::TestWithParam<std::tuple<std::string, at::ScalarType>> {
 public:
  static auto builds() {
    return ::testing::Combine(::testing::ValuesIn(ops::instruction_sets()),
                              ::testing::Values(at::kFloat, at::kBFloat16));
  }

  static std::string name(const ::testing::TestParamInfo<ParamType>& info) {
    std::string text = std::get<0>(info.param) + "_" + c10::toString(std::get<1>(info.param));
    std::ranges::replace(text, '-', '_');
    return text;
  }

 protected:
  void SetUp() override {
    ops::set_instruction_set(std::get<0>(GetParam()));
    ops::set_kernels(ops::Kernels::fused);
    ops::set_threads(2);
  }
  void TearDown() override { ops::set_instruction_set(ops::instruction_sets().front()); }

  static at::ScalarType dtype() { return std::get<1>(GetParam()); }

  int64_t between(int64_t least, int64_t most) { return least + random_.below(most - least + 1); }
  bool coin() { return between(0, 1) == 1; }

  at::Tensor normal(at::IntArrayRef shape, at::ScalarType type, double deviation = 1) {
    return at::empty(shape, at::kFloat).normal_(0, deviation, generator_).to(type);
  }
  at::Tensor integers(at::IntArrayRef shape, int64_t least, int64_t most) {
    return at::empty(shape, at::kLong).random_(least, most + 1, generator_);
  }

 private:
  Random random_{1};
  at::Generator generator_ = at::detail::createCPUGenerator(1);
};

// No element may be off by more than `tolerance` times the largest expected magnitude, or `floor` if that is larger.
inline ::testing::AssertionResult is_near(const at::Tensor& got, const at::Tensor& expected, double tolerance,
                                          double floor = 1e-3) {
  if (got.sizes() != expected.sizes()) {
    return ::testing::AssertionFailure() << "the shape is " << got.sizes() << ", not " << expected.sizes();
  }
  const auto error = got.to(at::kDouble).sub(expected.to(at::kDouble)).abs().max().item<double>();
  const double scale = std::max(expected.abs().max().item<double>(), floor);
  if (error <= tolerance * scale) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "off by " << error << " at a scale of " << scale << ", shape " << got.sizes();
}

}  // namespace depthroute::testing
