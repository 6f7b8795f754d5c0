#include <ATen/ops/stack.h>

#include <vector>

#include "ops/readout/readout.h"

namespace depthroute::ops {
namespace {

// The papers' formula: stack the sources, normalise them all, and take a softmax over depth.
class PlainReadouts final : public Readouts {
 public:
  explicit PlainReadouts(const ReadoutSettings& settings)
      : queries_(settings.queries), sum_sources_(settings.sum_sources), heads_(settings.heads) {}

  StreamStep next(const ReadoutInput& input) override {
    if (input.source.values.defined()) sources_.push_back(input.source);
    const at::Tensor stream = input.update.defined() ? input.stream.add(input.update) : input.stream;
    at::Tensor mixed = stream;
    if (const std::vector<at::Tensor> visible = visible_sources(input); !visible.empty()) {
      const at::Tensor stack = at::stack(visible);
      const auto by_head = [this](const at::Tensor& rows) { return rows.unflatten(-1, {heads_, -1}); };
      const at::Tensor scores =
          by_head(unit_rms(stack, input.norm.eps).mul(queries_[reader_])).sum(-1, /*keepdim=*/true);
      at::Tensor readout = by_head(stack).mul(scores.softmax(0)).sum(0).flatten(-2);
      if (input.gate.defined()) readout = readout.mul(input.gate);
      if (sum_sources_) readout = readout.add(stack.slice(0, 0, stack.size(0) - (input.null.defined() ? 1 : 0)).sum(0));
      mixed = stream.defined() ? stream.add(readout) : readout;
    }
    ++reader_;
    return {stream, add_norm_plain(mixed, {}, input.norm).normed};
  }

 private:
  std::vector<at::Tensor> visible_sources(const ReadoutInput& input) const {
    std::vector<at::Tensor> visible;
    for (const Source& source : sources_) {
      if (source.first_reader <= reader_ && reader_ < source.end_reader)
        visible.push_back(source.values.to(at::kFloat));
    }
    if (input.null.defined()) visible.push_back(input.null.expand_as(visible.empty() ? input.stream : visible[0]));
    return visible;
  }

  at::Tensor queries_;
  bool sum_sources_;
  int64_t heads_;
  std::vector<Source> sources_;
  int64_t reader_ = 0;
};

}  // namespace

std::unique_ptr<Readouts> begin_readouts_plain(const ReadoutSettings& settings) {
  return std::make_unique<PlainReadouts>(settings);
}

}  // namespace depthroute::ops
