// SVFormer: every layer attends to the first layer's values, and only that layer projects or caches any.

#include "model/attention/pathway.h"

namespace depthroute {
namespace {

class SvFormer final : public AttentionPathway {
 public:
  bool projects_values(int64_t layer) const override { return layer == 0; }

  at::Tensor attend(const AttentionSite& site, const ops::Heads& heads,
                    std::vector<at::Tensor>& carried) const override {
    if (site.layer == 0) carried.push_back(site.all_values(heads.values));
    return site.attend(heads.queries, site.all_keys(heads.keys), carried[0]);
  }
};

}  // namespace

PathwayDefinition svformer_pathway() {
  return {
      .name = "svformer",
      .summary = "every layer attends to the first layer's values, which nearly halves the cache",
      .make_attention = construct<AttentionPathway, SvFormer>,
  };
}

}  // namespace depthroute
