#include "ops/weight.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "base/error.h"
#include "ops/cpu/tensors.h"
#include "ops/cuda/timing.h"

namespace depthroute::ops {
namespace {

// `height` rows of a contiguous matrix or vector, from the row `first` on.
at::Tensor rows_from(const at::Tensor& tensor, int64_t first, int64_t height) {
  if (tensor.dim() == 1) return cpu::alias(tensor, {height}, {1}, first);
  return cpu::alias(tensor, {height, tensor.size(1)}, {tensor.size(1), 1}, first * tensor.size(1));
}

int64_t joint_height(const Tensors& parts) {
  int64_t height = 0;
  for (const at::Tensor& part : parts) height += part.size(0);
  return height;
}

// Undefined unless they are of one width and lie end to end.
at::Tensor joined_view(const Tensors& parts) {
  const auto fits = [&](const at::Tensor& part) {
    return part.dim() <= 2 && part.sizes().slice(1) == parts[0].sizes().slice(1);
  };
  if (!std::ranges::all_of(parts, fits) || !flat_view(parts).defined()) return {};
  return rows_from(parts[0], 0, joint_height(parts));
}

at::Tensor round_into(at::Tensor copy, const at::Tensor& master) {
  const cuda::Timed timed(master.device(),
                          {"rounding the weights", 0, static_cast<int64_t>(master.nbytes() + copy.nbytes())});
  copy.copy_(master);
  return copy;
}

at::Tensor round_to(at::ScalarType dtype, const at::Tensor& master) {
  return round_into(master.new_empty(master.sizes(), dtype), master);
}

// The parts' gradients as one float32 matrix: those that they have, or else an empty one.
at::Tensor joint_gradient(const Tensors& parts) {
  if (!parts[0].grad().defined()) {
    return at::empty({joint_height(parts), parts[0].size(1)}, at::TensorOptions(parts[0].device()).dtype(at::kFloat));
  }
  Tensors gradients;
  for (const at::Tensor& part : parts) gradients.push_back(part.grad());
  // Only autograd leaves them apart.
  const at::Tensor joined = joined_view(gradients);
  return (joined.defined() ? joined : at::cat(gradients)).to(at::kFloat);
}

}  // namespace

Weight::Weight(Tensors parts) {
  const at::Tensor master = joined_view(parts);
  require(master.defined() && master.dim() == 2, "a weight's parts must be contiguous matrices that lie end to end");
  require(std::ranges::all_of(parts, &at::Tensor::is_leaf), "a weight's parts must be leaves");
  state_ = std::make_shared<State>(State{std::move(parts), master, std::make_shared<Whole>(Whole{master}), 0});
}

Weight Weight::part(size_t index) const {
  Weight one(parts().at(index));
  one.state_->whole = state_->whole;
  one.state_->first_row = state_->first_row + joint_height({parts().begin(), parts().begin() + index});
  return one;
}

bool Weight::requires_grad() const { return std::ranges::any_of(parts(), &at::Tensor::requires_grad); }

at::Tensor Weight::differentiable() const { return parts().size() == 1 ? parts()[0] : join_rows(parts()); }

at::Tensor Weight::rounded(at::ScalarType dtype) const {
  if (master().scalar_type() == dtype) return master();
  Whole& whole = *state_->whole;
  if (whole.keeps_rounded && !whole.rounded.defined()) whole.rounded = round_to(dtype, whole.master);
  if (!whole.rounded.defined() || whole.rounded.scalar_type() != dtype) return round_to(dtype, master());
  return rows_from(whole.rounded, state_->first_row, master().size(0));
}

void Weight::keep_rounded() const {
  Whole& whole = *state_->whole;
  whole.keeps_rounded = true;
  if (whole.rounded.defined()) round_into(whole.rounded, whole.master);
}

void Weight::write_gradient(const GradientWriter& write) const {
  int64_t row = 0;
  for (auto first = parts().begin(); first != parts().end();) {
    const bool trains = first->requires_grad();
    const bool accumulate = first->grad().defined();
    const auto end = std::find_if(first, parts().end(), [&](const at::Tensor& part) {
      return part.requires_grad() != trains || part.grad().defined() != accumulate;
    });
    const Tensors run(std::exchange(first, end), end);
    const int64_t first_row = std::exchange(row, row + joint_height(run));
    if (!trains) continue;
    const at::Tensor gradient = joint_gradient(run);
    write(first_row, gradient, accumulate);
    int64_t offset = 0;
    for (const at::Tensor& part : run) {
      part.mutable_grad() = rows_from(gradient, std::exchange(offset, offset + part.size(0)), part.size(0));
    }
  }
}

void Weight::add_gradient(const at::Tensor& gradient) const {
  int64_t row = 0;
  for (const at::Tensor& part : parts()) {
    const at::Tensor own = rows_from(gradient, std::exchange(row, row + part.size(0)), part.size(0));
    if (part.requires_grad()) part.mutable_grad() = part.grad().defined() ? part.grad().to(at::kFloat).add_(own) : own;
  }
}

Tensors with_parts(const at::Tensor& input, const Weight& weight) {
  Tensors all = {input};
  all.insert(all.end(), weight.parts().begin(), weight.parts().end());
  return all;
}

at::Tensor flat_view(const Tensors& tensors) {
  const at::Tensor& first = tensors.at(0);
  int64_t elements = 0;
  for (const at::Tensor& tensor : tensors) {
    const bool follows = tensor.defined() && tensor.is_contiguous() && tensor.is_alias_of(first) &&
                         tensor.storage_offset() == first.storage_offset() + elements;
    if (!follows) return {};
    elements += tensor.numel();
  }
  return cpu::alias(first, {elements}, {1});
}

at::Tensor join_rows(const Tensors& parts) {
  at::Tensor joined = joined_view(parts);
  if (!joined.defined()) return at::cat(parts);
  std::vector<int64_t> heights;
  for (const at::Tensor& part : parts) heights.push_back(part.size(0));
  record("join_rows", parts, {joined}, [heights](const Tensors& gradients) {
    const at::Tensor gradient = gradients[0].contiguous();
    Tensors results;
    int64_t row = 0;
    for (const int64_t height : heights)
      results.push_back(rows_from(gradient, std::exchange(row, row + height), height));
    return results;
  });
  return joined;
}

}  // namespace depthroute::ops
