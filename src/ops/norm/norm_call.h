#pragma once

// The tensors of one fused add-and-norm, which the readout shares.

#include "ops/norm/norm.h"
#include "ops/norm/norm_kernel.h"

namespace depthroute::ops::cpu {

// What the backward pass needs.
struct SavedNorm {
  at::Tensor unit;
  at::Tensor inverse_rms;
  at::Tensor gain;
  bool has_stream = false;
  bool has_update = false;
  bool centered = false;
  bool has_bias = false;
  bool unit_has_gain = false;  // `unit` is the norm's output
};

// Checks the inputs against the result `normed`, on any device. The unit and the RMS are left undefined.
SavedNorm checked_norm(const at::Tensor& normed, const at::Tensor& stream, const at::Tensor& update, const Norm& norm);

// Checks the inputs, allocates the results, and points `kernel` at both.
struct NormCall {
  NormCall(at::IntArrayRef shape, const at::Tensor& stream, const at::Tensor& update, const Norm& norm, bool save);

  at::Tensor dense_stream;
  at::Tensor dense_update;
  at::Tensor dense_bias;
  at::Tensor new_stream;  // undefined without an update
  at::Tensor normed;
  SavedNorm saved;
  AddNorm kernel{};
};

struct NormBackwardCall {
  NormBackwardCall(const SavedNorm& saved, const at::Tensor& new_stream_gradient, const at::Tensor& normed_gradient);

  at::Tensor dense_new_stream_gradient;
  at::Tensor dense_normed_gradient;
  at::Tensor unit_factors;
  at::Tensor stream_gradient;
  at::Tensor update_gradient;
  at::Tensor gain_gradient;
  at::Tensor bias_gradient;  // computed already: it needs nothing of the kernel
  AddNormBackward kernel{};
};

}  // namespace depthroute::ops::cpu
