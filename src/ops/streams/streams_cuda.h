#pragma once

// The reads of several streams, but for their matmuls. The grid's width is one stream's, and streams are float32
// [tokens, count, width]. `Coefficients` have a few floats for each token.

#include "ops/cuda/grid.h"
#include "ops/norm/norm_cuda.h"

namespace depthroute::ops::cuda {

struct Coefficients {
  float* values;  // null if absent
  int64_t stride;
};

// after = mix · before + weights ⊗ added − removed · other, where any term may be absent. The mix is transposed for a
// write, and is the identity if absent.
struct MixStreams {
  int count;
  const float* before;
  bool before_is_one_row;
  Coefficients mix;
  bool transposes;
  Coefficients weights;
  const void* added;
  bool added_is_float;
  const float* removed;  // one for each token
  const float* other;
  float* after;
  float* squares;  // [tokens, count]: each stream's sum of squares, written if present
};

// result = Σ weights[i] · streams[i].
struct SumStreams {
  int count;
  const float* streams;
  Coefficients weights;
  void* result;
};

// The same, normalised.
struct ReadStreams {
  int count;
  const float* streams;
  Coefficients weights;
  AddNorm norm;
};

// The gradients of a read's coefficients. Each that is present is a dot product of two rows.
struct StreamDots {
  int count;
  const float* streams;
  const float* later;  // the gradient of the streams after the write
  const float* input_gradient;
  const void* update;
  Coefficients read;
  Coefficients write;
  Coefficients mix;
};

// A thread takes a token, so the grid's "tokens" are runs of `width` of them. All rows have `logits` floats.
struct HyperCoefficients {
  int64_t tokens;
  int count;
  int logits;
  float elements;  // in a token's streams
  float eps;
  const float* squares;
  const float* base;
  const float* scale;
  const float* products;  // of fn with the streams, which are not normalised
  float* coefficients;
};

// Its `gradients` are those of the coefficients, and become those of the logits.
struct HyperCoefficientsBackward {
  HyperCoefficients forward;
  float* gradients;
  float* scale_terms;  // what each logit adds to the gradient of its scale
  float* product_gradients;
  float* removed;  // how much of the streams the norm takes from their gradient
  float* noted;    // [sinkhorn_sums, tokens]
};

// These two need more registers.
template <>
inline constexpr int kMostThreads<HyperCoefficients> = kLargestBlock / 2;
template <>
inline constexpr int kMostThreads<HyperCoefficientsBackward> = kLargestBlock / 2;

// Each stream over its RMS, times 1 + gain_offset.
struct NormStreams {
  int count;
  float eps;
  const float* streams;
  const float* squares;
  const float* gain_offset;
  void* normed;
};

// Adds to the streams' gradient. Its sums are the gain's.
struct NormStreamsBackward {
  NormStreams forward;
  const float* normed_gradient;
  float* streams_gradient;
};

// The mean over the streams of sigmoid(logits) ⊙ normed. Given its gradient instead, the logits become theirs.
struct GateStreams {
  int count;
  const void* normed;
  void* logits;
  void* result;
  const void* result_gradient;
  float* normed_gradient;
};

}  // namespace depthroute::ops::cuda
