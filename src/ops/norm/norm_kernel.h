#pragma once

#include "ops/cpu/launch.h"

namespace depthroute::ops::cpu {

// `update`, `normed` and `unit` have one type. The streams and the gain are float32.
struct AddNorm {
  int64_t tokens;
  int64_t width;
  Rows stream;
  Rows update;
  const float* gain;
  float eps;
  Rows new_stream;  // written if there is an update
  Rows normed;
  Rows unit;  // the norm before its gain, written if present
  float* inverse_rms;
  bool centered;
  const float* bias;  // may be null

  Cost cost() const { return {"norm", 0, tokens * width * bytes_in(stream, update, new_stream, normed, unit)}; }
  template <Isa>
  void run() const;
};

struct AddNormBackward {
  int64_t tokens;
  int64_t width;
  Rows normed_gradient;
  Rows new_stream_gradient;  // may be absent
  Rows unit;
  const float* unit_factors;  // one for each column, which `unit` still lacks
  const float* inverse_rms;
  const float* gain;
  Rows stream_gradient;  // written if present
  Rows update_gradient;  // the same values in the update's type, written if present
  float* gain_gradient;
  bool centered;

  Cost cost() const {
    return {"norm backward", 0,
            tokens * width * bytes_in(normed_gradient, new_stream_gradient, unit, stream_gradient, update_gradient)};
  }
  template <Isa>
  void run() const;
};

}  // namespace depthroute::ops::cpu
