#pragma once

#include "ops/cpu/launch.h"

namespace depthroute::ops::cpu {

// Each token's row of a table, and what its heads' gates are made of.
struct GatedRows {
  int64_t tokens;
  int64_t heads;
  int64_t head_width;
  Rows table;
  const int64_t* ids;
  Rows input;         // contiguous, in the values' type
  const float* gate;  // [heads, gate_width]
  int64_t gate_width;
  float widest_gate;
};

struct ValueEmbedding {
  GatedRows rows;
  Rows values;  // added to

  Cost cost() const {
    return {"value embedding", 0, rows.tokens * rows.heads * rows.head_width * bytes_in(rows.table, values, values)};
  }
  template <Isa>
  void run() const;
};

struct ValueEmbeddingBackward {
  GatedRows rows;
  Rows gradient;
  float* row_gradients;  // one row for each token
  Rows input_gradient;
  float* gate_gradient;

  Cost cost() const {
    return {"value embedding backward", 0,
            rows.tokens * (rows.heads * rows.head_width * (bytes_in(rows.table, gradient) + 4) +
                           input_gradient.stride * bytes_in(input_gradient))};
  }
  template <Isa>
  void run() const;
};

}  // namespace depthroute::ops::cpu
