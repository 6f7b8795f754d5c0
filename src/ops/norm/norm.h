#pragma once

#include <ATen/core/Tensor.h>

namespace depthroute::ops {

// An RMS norm, and the type of its output. Centered and with a bias, it is a LayerNorm.
struct Norm {
  at::Tensor gain;  // float32 [width]
  double eps;
  at::ScalarType dtype;
  bool centered = false;  // subtracts the mean first
  at::Tensor bias = {};   // float32 [width], or undefined
  // A promise that nothing changes the output in place, so that the backward pass may read it and need no copy.
  bool output_stays = false;
};

struct StreamStep {
  at::Tensor stream;  // float32
  at::Tensor normed;
};

// Adds a sublayer's output `update`, if defined, to the float32 stream [..., width], and normalises the sum.
StreamStep add_norm(const at::Tensor& stream, const at::Tensor& update, const Norm& norm);
StreamStep add_norm_plain(const at::Tensor& stream, const at::Tensor& update, const Norm& norm);

// x / sqrt(mean(x²) + eps) over the last dimension, in float32.
at::Tensor unit_rms(const at::Tensor& x, double eps);

}  // namespace depthroute::ops
