#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "distributed/sharding.h"
#include "distributed/ranks.h"

namespace depthroute {

// Sums a step's gradients in float32 over its passes and over the ranks, and leaves each rank its parts of the sums.
// In the last pass a bucket leaves once it is complete and all before it have left, so the order never depends on
// autograd's.
class GradientReducer {
 public:
  // It hooks into the parameters while it lives.
  GradientReducer(std::vector<Parameter> parameters, const std::vector<Bucket>& buckets, Ranks& ranks);
  GradientReducer(const GradientReducer&) = delete;
  GradientReducer& operator=(const GradientReducer&) = delete;
  ~GradientReducer();

  void before_last_pass() { is_last_pass_ = true; }
  // After the last pass: a part for each parameter, undefined where it got no gradient.
  std::vector<at::Tensor> finish();

 private:
  struct Shipment {
    Bucket bucket;
    at::Tensor buffer = {};  // until it leaves
    size_t arrivals = 0;     // in the last pass
    at::Tensor own_row = {};
    Ranks::Wait wait = {};
  };

  void on_gradient(Shipment& shipment, const Bucket::Member& member);
  void absorb(Shipment& shipment, const Bucket::Member& member);
  const at::Tensor& buffer_of(Shipment& shipment) const;
  void send_next();

  std::vector<Parameter> parameters_;
  Ranks* ranks_;
  std::vector<Shipment> shipments_;
  std::vector<bool> has_gradient_;
  size_t sent_ = 0;
  bool is_last_pass_ = false;
};

}  // namespace depthroute
