#pragma once

#include "ops/cpu/launch.h"

namespace depthroute::ops::cpu {

// `outer` × `depth` elements, where depth is summed over. Stored as [outer][depth], or [depth][outer] if transposed.
struct Factor {
  Rows rows;
  int64_t outer;
  int64_t depth;
  bool transposed;

  int64_t bytes() const { return outer * depth * bytes_in(rows); }
};

// The floats that PackRight writes.
struct PackedSize {
  Factor factor;
  Type compute;

  template <Isa>
  int64_t run() const;
};

struct PackRight {
  Factor factor;
  Type compute;
  float* packed;

  Cost cost() const {
    return {"matmul: packing", 0, factor.bytes() + factor.outer * factor.depth * element_bytes(compute)};
  }
  template <Isa>
  void run() const;
};

// result[i][j] = Σ left[i][·] · right[j][·], computed in the left factor's type.
struct Gemm {
  Factor left;
  float* packed_right;
  int64_t columns;
  Rows result;

  Cost cost() const {
    return {"matmul: activations", 2 * left.outer * left.depth * columns,
            left.bytes() + columns * (left.depth * bytes_in(left.rows) + left.outer * bytes_in(result))};
  }
  template <Isa>
  void run() const;
};

// The same for a weight's gradient. Both factors are stored as [depth][outer], in one type, and the result is float32.
struct GradientGemm {
  Factor left;
  Factor right;
  Rows result;
  bool accumulate;

  Cost cost() const {
    return {"matmul: weight gradients", 2 * left.outer * left.depth * right.outer,
            left.bytes() + right.bytes() + left.outer * right.outer * bytes_in(result)};
  }
  template <Isa>
  void run() const;
};

// The same for so few rows that packing would cost more than it saves. Both factors are plain rows of one type.
struct ThinGemm {
  Factor left;
  Factor right;
  Rows result;

  Cost cost() const {
    return {"matmul: few rows", 2 * left.outer * left.depth * right.outer, left.bytes() + right.bytes()};
  }
  template <Isa>
  void run() const;
};

}  // namespace depthroute::ops::cpu
