#pragma once

#include "ops/cuda/grid.h"

namespace depthroute::ops::cuda {

struct AddNorm {
  const float* stream;
  const void* update;
  const float* gain;  // [width]
  const float* bias;  // [width]
  float eps;
  bool centered;
  float* new_stream;  // written if there is an update
  void* normed;
  void* unit;  // the norm before its gain
  float* inverse_rms;
};

// Its sums are the gradient of the gain, and then that of the bias if there is room.
struct AddNormBackward {
  const void* normed_gradient;
  const float* new_stream_gradient;
  const void* unit;
  const float* inverse_rms;
  const float* gain;
  bool centered;
  float* stream_gradient;
  void* update_gradient;  // the same values in the update's type
  // Of a readout: its mix, which is overwritten with the gradient of the norm's input, and the product of the two
  // in each of its heads.
  void* mix;
  float* mix_dots;
  int heads = 1;
};

}  // namespace depthroute::ops::cuda
