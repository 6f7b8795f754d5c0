#include "distributed/gradient_reducer.h"

#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <functional>
#include <memory>
#include <utility>

#include "base/error.h"

namespace depthroute {
namespace {

// Waiting for the older ones frees their buffers.
constexpr size_t kBucketsUnderWay = 2;

class GradientHook final : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit GradientHook(std::function<void()> call) : call_(std::move(call)) {}
  void operator()(const at::Tensor& /*tensor*/) override { call_(); }

 private:
  std::function<void()> call_;
};

void await(Ranks::Wait& wait) {
  if (wait) std::exchange(wait, nullptr)();
}

}  // namespace

// A matrix gets its gradient once in a pass: autograd first adds up a tied one's two, and recomputation runs each
// sublayer once. Another tensor may get one from each recomputed sublayer, or none, so those wait for the pass's end.
GradientReducer::GradientReducer(std::vector<Parameter> parameters, const std::vector<Bucket>& buckets, Ranks& ranks)
    : parameters_(std::move(parameters)), ranks_(&ranks), has_gradient_(parameters_.size()) {
  shipments_.reserve(buckets.size());
  for (const Bucket& bucket : buckets) {
    Shipment& shipment = shipments_.emplace_back(Shipment{bucket});
    for (const Bucket::Member& member : bucket.members) {
      const auto& [spec, value] = parameters_[member.index];
      if (spec.role != TensorRole::matrix) continue;
      torch::autograd::impl::set_post_acc_grad_hooks(
          value, std::make_unique<GradientHook>([this, &shipment, member] { on_gradient(shipment, member); }));
    }
  }
}

GradientReducer::~GradientReducer() {
  for (const Parameter& parameter : parameters_) {
    torch::autograd::impl::set_post_acc_grad_hooks(parameter.value, nullptr);
  }
}

void GradientReducer::on_gradient(Shipment& shipment, const Bucket::Member& member) {
  require(!shipment.own_row.defined(), parameters_[member.index].spec.name,
          " got a gradient after its bucket was sent, so this model cannot train on several ranks");
  absorb(shipment, member);
  if (!is_last_pass_) return;
  ++shipment.arrivals;
  while (sent_ < shipments_.size() && shipments_[sent_].arrivals >= shipments_[sent_].bucket.members.size()) {
    send_next();
  }
}

void GradientReducer::absorb(Shipment& shipment, const Bucket::Member& member) {
  const at::Tensor gradient = std::exchange(parameters_[member.index].value.mutable_grad(), at::Tensor());
  if (!gradient.defined()) return;
  has_gradient_[member.index] = true;
  for_each_block(gradient.contiguous(), buffer_of(shipment), member.offset,
                 [](const at::Tensor& block, const at::Tensor& sum) { sum.add_(block); });
}

const at::Tensor& GradientReducer::buffer_of(Shipment& shipment) const {
  if (!shipment.buffer.defined()) {
    const at::TensorOptions options = at::TensorOptions(parameters_.front().value.device()).dtype(at::kFloat);
    shipment.buffer = at::zeros({ranks_->count(), shipment.bucket.width}, options);
  }
  return shipment.buffer;
}

void GradientReducer::send_next() {
  if (sent_ >= kBucketsUnderWay) await(shipments_[sent_ - kBucketsUnderWay].wait);
  Shipment& shipment = shipments_[sent_++];
  for (const Bucket::Member& member : shipment.bucket.members) absorb(shipment, member);
  shipment.own_row = buffer_of(shipment).new_empty({shipment.bucket.width});
  shipment.wait = ranks_->reduce_scatter(shipment.own_row, shipment.buffer.view(-1));
  shipment.buffer.reset();
}

std::vector<at::Tensor> GradientReducer::finish() {
  while (sent_ < shipments_.size()) send_next();
  std::vector<at::Tensor> parts(parameters_.size());
  for (Shipment& shipment : shipments_) {
    await(shipment.wait);
    for (const auto& [index, offset] : shipment.bucket.members) {
      if (!has_gradient_[index]) continue;
      parts[index] = shipment.own_row.narrow(0, offset, own_part(parameters_[index].value, *ranks_).numel());
    }
    shipment.own_row.reset();
    shipment.arrivals = 0;
  }
  has_gradient_.assign(parameters_.size(), false);
  sent_ = 0;
  is_last_pass_ = false;
  return parts;
}

}  // namespace depthroute
