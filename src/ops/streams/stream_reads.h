#pragma once

// What the fused streams ask of the CPU's kernels and the GPU's. No tensor here is known to autograd.

#include <functional>
#include <vector>

#include "ops/streams/streams.h"

namespace depthroute::ops {

// X ← mixᵀ X + weights ⊗ update, for each token.
struct StreamWrite {
  at::Tensor coefficients = {};  // float32 [tokens, any], and undefined for no write
  int64_t first = 0;             // the column of the n weights, which the n² of the mix follow
  bool mixes = false;
  at::Tensor update = {};
};

// The streams, as stored ones and the writes that they still lack.
struct StreamState {
  at::Tensor stored;  // float32 [tokens, n · width], or [tokens, width] where all streams are equal
  std::vector<StreamWrite> pending = {};
};

struct StreamShape {
  std::vector<int64_t> sizes;  // of a sublayer's input
  int64_t tokens;
  int64_t count;
  int64_t width;
  float eps;
  at::ScalarType dtype;
};

// One read's part of the backward pass.
struct StreamBackward {
  StreamState state;
  at::Tensor input_gradient;
  // The read's own write, and the gradient of the streams after it. Both are undefined for the last read.
  StreamWrite write;
  at::Tensor streams_gradient;  // is replaced by that of the streams that it read
  // The write before it, and the gradient of its update, to be set. Without one, that is the embedding's.
  StreamWrite earlier;
  at::Tensor update_gradient;
};

struct StreamRead {
  at::Tensor input;   // the sublayer's
  StreamWrite write;  // but for its update
  at::Tensor state;   // the streams that it read, which it may leave undefined unless asked to store them
  // Gives the gradients of the float32 tensors among its weights, and writes those of the matrices.
  std::function<Tensors(StreamBackward&)> backward;
};

struct StreamCall {
  StreamShape shape;
  StreamState state;
  bool stores;
  bool needs_gradient;
};

// The gradient of mHC's `scale`, from the sum of each logit's gradient times its product.
at::Tensor scale_gradient(const at::Tensor& by_logit, int64_t streams);

namespace cpu {
StreamRead read_streams(const StreamCall& call, const HyperConnection& weights, const Norm& norm);
StreamRead read_streams(const StreamCall& call, const GatedRead& weights);
}  // namespace cpu

namespace cuda {
StreamRead read_streams(const StreamCall& call, const HyperConnection& weights, const Norm& norm);
StreamRead read_streams(const StreamCall& call, const GatedRead& weights);
}  // namespace cuda

}  // namespace depthroute::ops
