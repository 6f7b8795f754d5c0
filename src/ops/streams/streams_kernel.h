#pragma once

// The reads of several streams. A token's streams lie end to end, in float32, and all arithmetic is float32.

#include "ops/cpu/launch.h"
#include "ops/norm/norm_kernel.h"

namespace depthroute::ops::cpu {

struct WriteRows {
  Rows weights;  // absent for no write. The mix follows them in each row
  bool mixes;
  Rows update;
};

struct StreamRows {
  int64_t tokens;
  int64_t count;
  int64_t width;
  float eps;
  Rows stored;  // one row for all the streams, if its stride is the width
  WriteRows pending[2];
  Rows result;  // the streams with those writes, written if present

  int64_t elements() const { return tokens * count * width; }
};

struct StreamGradientRows {
  WriteRows write;
  Rows streams;  // only written, if there is no write
  WriteRows earlier;
  Rows update;
};

// `products` and `coefficients` have a row of `logits` for each token.
struct HyperRead {
  StreamRows streams;
  int64_t logits;
  Rows fn;
  const float* base;
  const float* scale;
  AddNorm norm;
  float* products;  // of fn with the normalised streams
  float* inverse_rms;
  float* coefficients;

  Cost cost() const {
    return {"mHC", 2 * logits * streams.elements(), (streams.result.data ? 8 : 4) * streams.elements()};
  }
  template <Isa>
  void run() const;
};

struct HyperReadBackward {
  HyperRead forward;
  StreamGradientRows gradients;
  AddNormBackward norm;
  // The gradients of fn, of base, of each logit's scale, and of the norm's gain.
  float* sums;

  Cost cost() const { return {"mHC backward", 2 * forward.cost().flops, 12 * forward.streams.elements()}; }
  template <Isa>
  void run() const;
};

struct GateRead {
  StreamRows streams;
  int64_t rank;
  int64_t outputs;  // of `down`
  const float* gain_offset;
  Rows down;
  Rows up;
  // A row of `outputs` for each token: `rank` before their SiLU, then the weights of the write.
  float* projected;
  Rows result;

  Cost cost() const {
    return {"gated residual", 2 * (rank + outputs) * streams.elements(),
            (streams.result.data ? 8 : 4) * streams.elements()};
  }
  template <Isa>
  void run() const;
};

struct GateReadBackward {
  GateRead forward;
  StreamGradientRows gradients;
  Rows result_gradient;
  // The gradients of `down`, of the transpose of `up`, and of the gain.
  float* sums;

  Cost cost() const { return {"gated residual backward", 2 * forward.cost().flops, 12 * forward.streams.elements()}; }
  template <Isa>
  void run() const;
};

}  // namespace depthroute::ops::cpu
