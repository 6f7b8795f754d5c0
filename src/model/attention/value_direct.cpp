// The first layer's values bypass attention.

#include "model/attention/pathway.h"

namespace depthroute {
namespace {

class ValueDirect final : public AttentionPathway {
 public:
  at::Tensor attend(const AttentionSite& site, const ops::Heads& heads,
                    std::vector<at::Tensor>& carried) const override {
    if (site.layer == 0) carried.push_back(heads.values);
    const at::Tensor attended = site.attend_cached(heads);
    return site.layer == 0 ? attended : add_to_each_group(attended, carried[0]);
  }
};

}  // namespace

PathwayDefinition value_direct_pathway() {
  return {
      .name = "value-direct",
      .summary = "adds the first layer's values after attention",
      .make_attention = construct<AttentionPathway, ValueDirect>,
  };
}

}  // namespace depthroute
