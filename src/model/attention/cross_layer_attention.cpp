// One softmax over two layers' keys. Interleaved, they form a causal sequence of twice the length, in which a token's
// query stands at the second of its two places.

#include <ATen/ops/stack.h>

#include "model/attention/pathway.h"

namespace depthroute {
namespace {

class CrossLayerAttention final : public AttentionPathway {
 public:
  at::Tensor attend(const AttentionSite& site, const ops::Heads& heads,
                    std::vector<at::Tensor>& carried) const override {
    const at::Tensor keys = site.all_keys(heads.keys);
    const at::Tensor values = site.all_values(heads.values);
    if (site.layer == 0) {
      carried.insert(carried.end(), {keys, values});
      return site.attend(heads.queries, keys, values);
    }
    const auto interleave = [](const at::Tensor& a, const at::Tensor& b) { return at::stack({a, b}, 2).flatten(1, 2); };
    AttentionSite doubled = site;
    for (at::Tensor* places : {&doubled.batch.document_starts, &doubled.batch.cache_offsets}) {
      if (places->defined()) *places = places->mul(2);
    }
    return doubled
        .attend(interleave(heads.queries, heads.queries), interleave(carried[0], keys), interleave(carried[1], values))
        .slice(1, 1, std::nullopt, 2);
  }
};

}  // namespace

PathwayDefinition cross_layer_attention_pathway() {
  return {
      .name = "cross-layer-attention",
      .summary = "one softmax over the layer's keys and the first layer's together",
      .make_attention = construct<AttentionPathway, CrossLayerAttention>,
  };
}

}  // namespace depthroute
