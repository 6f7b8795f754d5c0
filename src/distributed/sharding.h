#pragma once

// How ranks divide tensors. Each has one stretch of every tensor's elements, its part; the last parts may be shorter
// or empty. A lone rank's part is the tensor itself.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "model/weights.h"
#include "distributed/ranks.h"

namespace depthroute {

// Writes a tensor's values into a float32 tensor of its shape.
using TensorSource = std::function<void(const Parameter& target)>;

// A view, which autograd knows nothing of.
at::Tensor own_part(const at::Tensor& whole, const Ranks& ranks);
// Gives every rank what the first one's source has.
at::Tensor receive_whole(const TensorSpec& spec, const TensorSource& source, at::Device device, Ranks& ranks);
// The tensor from its parts, on their device.
at::Tensor gather_whole(const TensorSpec& spec, const at::Tensor& part, Ranks& ranks);

// Tensors of one type that travel together, in a buffer [ranks, width] whose row r has each one's part for rank r.
struct Bucket {
  struct Member {
    size_t index;    // among the model's parameters
    int64_t offset;  // in a row
  };
  std::vector<Member> members;
  int64_t width = 0;
};

// The elements at which a bucket of matrices is full.
int64_t bucket_elements(int64_t trainable_elements);
// The parameters that require gradients: the matrices in the order in which the backward pass reaches them, and last
// one bucket with all the others.
std::vector<Bucket> plan_buckets(const std::vector<Parameter>& parameters, int64_t ranks);

// Pairs the elements of a contiguous tensor with their places in a bucket's buffer, in views of equal shapes.
void for_each_block(const at::Tensor& whole, const at::Tensor& buffer, int64_t offset,
                    const std::function<void(const at::Tensor& in_whole, const at::Tensor& in_buffer)>& visit);

}  // namespace depthroute
