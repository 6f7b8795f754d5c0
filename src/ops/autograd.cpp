#include "ops/autograd.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace depthroute::ops {
namespace {

class FusedNode final : public torch::autograd::Node {
 public:
  FusedNode(const char* name, const Tensors& inputs, std::function<Tensors(const Tensors&)> backward)
      : Node(torch::autograd::collect_next_edges(inputs)), name_(name), backward_(std::move(backward)) {}

  std::string name() const override { return name_; }

 private:
  Tensors apply(Tensors&& gradients) override {
    require(backward_ != nullptr, name_, ": the backward pass has run already, and freed what it needs");
    return std::exchange(backward_, nullptr)(gradients);
  }

  const char* name_;
  std::function<Tensors(const Tensors&)> backward_;
};

// Older releases of torch hold nodes by shared_ptr.
template <typename Node, typename... Arguments>
auto make_node(Arguments&&... arguments) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>(std::forward<Arguments>(arguments)...);
  } else {
    return std::make_shared<Node>(std::forward<Arguments>(arguments)...);
  }
}

}  // namespace

bool needs_gradient(const Tensors& inputs) {
  return at::GradMode::is_enabled() &&
         std::ranges::any_of(inputs, [](const at::Tensor& input) { return input.defined() && input.requires_grad(); });
}

void record(const char* name, const Tensors& inputs, const Tensors& outputs,
            std::function<Tensors(const Tensors&)> backward) {
  if (!needs_gradient(inputs)) return;
  torch::autograd::set_history(outputs, make_node<FusedNode>(name, inputs, std::move(backward)));
}

Tensors recompute(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs) {
  if (!needs_gradient(inputs)) return function(inputs);
  Tensors outputs;
  {
    const at::NoGradGuard no_gradients;
    for (const at::Tensor& output : function(inputs)) outputs.push_back(output.tensor_data());
  }
  record("recompute", inputs, outputs, [function, inputs](const Tensors& gradients) {
    const at::AutoGradMode with_gradients(true);
    Tensors leaves;
    for (const at::Tensor& input : inputs) {
      leaves.push_back(input.defined() ? input.detach().requires_grad_(input.requires_grad()) : input);
    }
    const Tensors again = function(leaves);
    Tensors roots;
    Tensors root_gradients;
    for (size_t i = 0; i < again.size(); ++i) {
      if (!gradients[i].defined() || !again[i].requires_grad()) continue;
      roots.push_back(again[i]);
      root_gradients.push_back(gradients[i]);
    }
    torch::autograd::backward(roots, root_gradients);
    for (at::Tensor& leaf : leaves) leaf = leaf.defined() ? leaf.grad() : leaf;
    return leaves;
  });
  return outputs;
}

}  // namespace depthroute::ops
