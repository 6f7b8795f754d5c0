#pragma once

// The tensors of one fused value embedding, as its kernels take them on a CPU and a GPU.

#include <ATen/core/Tensor.h>

#include "ops/sum/token_matrix.h"

namespace depthroute::ops {

// A gate lies between 0 and this.
constexpr float kWidestValueGate = 3;

// All are contiguous, here and below.
struct ValueLookup {
  at::Tensor table;
  at::Tensor ids;
  at::Tensor input;
  at::Tensor gate;
};

struct ValueLookupGradients {
  at::Tensor rows;  // float32: what each token adds to its row of the table's gradient
  at::Tensor input;
  at::Tensor gate;
};

namespace cuda {

void add_value_embedding(const ValueLookup& lookup, const TokenMatrix& values);
ValueLookupGradients value_embedding_backward(const ValueLookup& lookup, const at::Tensor& gradient);

}  // namespace cuda
}  // namespace depthroute::ops
