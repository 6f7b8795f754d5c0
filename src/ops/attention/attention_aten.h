#pragma once

// Attention through ATen, called in the way that suits a GPU.

#include "ops/attention/attention.h"

namespace depthroute::ops {

at::Tensor attention_aten(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                          const AttentionMask& mask);

// What that calls in place of building a mask: flash attention, with each document as a sequence of its own length.
at::Tensor attention_varlen(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                            const AttentionMask& mask);

// Which keys each query sees: [length, span], or [rows, 1, length, span] if the mask has anything.
at::Tensor visible_keys(int64_t length, int64_t span, const AttentionMask& mask, at::Device device);

}  // namespace depthroute::ops
