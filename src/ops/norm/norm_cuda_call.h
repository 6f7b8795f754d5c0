#pragma once

// One add-and-norm on the CUDA kernels, which the readout shares.

#include "ops/cuda/call.h"
#include "ops/norm/norm_call.h"
#include "ops/norm/norm_cuda.h"

namespace depthroute::ops::cuda {

// Allocates the results, which are shaped as `like`, and points `kernel` at them and at the inputs.
struct NormCall {
  NormCall(const char* name, const at::Tensor& like, const at::Tensor& stream, const at::Tensor& update,
           const Norm& norm, bool save);

  at::Tensor normed;
  at::Tensor new_stream;  // undefined without an update
  cpu::SavedNorm saved;
  Call call;
  AddNorm kernel{};
};

struct NormGradients {
  at::Tensor stream;
  at::Tensor update;
  at::Tensor gain;
  at::Tensor bias;
};

// `mix` and `mix_dots` [tokens, heads] are a readout's, as AddNormBackward takes them.
NormGradients norm_backward(const cpu::SavedNorm& saved, const at::Tensor& new_stream_gradient,
                            const at::Tensor& normed_gradient, const at::Tensor& mix = {},
                            const at::Tensor& mix_dots = {});

}  // namespace depthroute::ops::cuda
