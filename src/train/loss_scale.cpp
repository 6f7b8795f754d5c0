#include "train/loss_scale.h"

#include <ATen/ops/full.h>

#include "base/error.h"

namespace depthroute {
namespace {

// Far beyond any use. Gradients that are all zero would otherwise let it grow to infinity.
constexpr double kLargestLossScale = 0x1p40;

}  // namespace

LossScale::LossScale(at::Device device)
    : value_(at::full({}, kFirst, at::TensorOptions(device).dtype(at::kFloat))),
      steps_at_value_(value_.new_zeros({})) {}

void LossScale::update(const at::Tensor& overflowed) {
  const at::Tensor steps = steps_at_value_.add(1).mul(overflowed.eq(0));
  const at::Tensor grows = steps.ge(kStepsToGrow).to(at::kFloat);
  value_.mul_(grows.add(1).sub(overflowed, 0.5)).clamp_(kLeast, kLargestLossScale);
  steps_at_value_.copy_(steps.mul(grows.eq(0)));
}

Json LossScale::state() const {
  return {{"loss_scale", value_.item<double>()}, {"steps_at_loss_scale", steps_at_value_.item<int64_t>()}};
}

void LossScale::restore(const JsonFields& state) {
  const auto value = state.get<double>("loss_scale");
  require(value >= kLeast && value <= kLargestLossScale, state.origin(), ": loss_scale is out of range");
  value_.fill_(value);
  steps_at_value_.fill_(state.get<int64_t>("steps_at_loss_scale"));
}

}  // namespace depthroute
