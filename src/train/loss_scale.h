#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "base/json.h"

namespace depthroute {

// The factor on the loss that lifts small gradients into float16's range. It halves when a gradient overflows, and
// doubles after a stretch of steps in which none did. It stays on the device, at one address.
class LossScale {
 public:
  static constexpr double kFirst = 65'536;
  static constexpr double kLeast = 1;
  static constexpr int64_t kStepsToGrow = 2000;

  explicit LossScale(at::Device device);

  // A float32 scalar.
  const at::Tensor& value() const { return value_; }
  // `overflowed` is such a scalar too: 1 or 0.
  void update(const at::Tensor& overflowed);

  Json state() const;
  void restore(const JsonFields& state);

 private:
  at::Tensor value_;
  at::Tensor steps_at_value_;
};

}  // namespace depthroute
