#pragma once

#include "ops/sum/sum_cuda.h"

namespace depthroute::ops::cuda {

// Each token's row of a table, and what its heads' gates are made of. The grid is as wide as one head, and a block
// takes a token's heads in turn.
struct GatedRows {
  Term table;
  int64_t height;
  const int64_t* ids;
  const void* input;
  int64_t input_width;
  const float* gate;  // [heads, gate_width]
  int heads;
  int gate_width;  // at most kWarp
  float widest_gate;
};

struct ValueEmbedding {
  GatedRows rows;
  void* values;  // added to
  int64_t stride;
};

// Its sums are the gradient of the gate.
struct ValueEmbeddingBackward {
  GatedRows rows;
  const void* gradient;
  float* row_gradients;  // one row for each token
  void* input_gradient;  // only the columns that the gate reads are written
};

}  // namespace depthroute::ops::cuda
