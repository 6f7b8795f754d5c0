// A residual on the keys.

#include "model/attention/pathway.h"

namespace depthroute {
namespace {

class KeyResidual final : public AttentionPathway {
 public:
  at::Tensor attend(const AttentionSite& site, const ops::Heads& heads,
                    std::vector<at::Tensor>& carried) const override {
    if (site.layer > 0)
      return site.attend_cached({heads.queries, fixed_mix({carried[0], heads.keys}, {0.5, 0.5}), heads.values});
    carried.push_back(heads.keys);
    return site.attend_cached(heads);
  }
};

}  // namespace

PathwayDefinition key_residual_pathway() {
  return {
      .name = "key-residual",
      .summary = "attends to the mean of the first layer's keys and its own",
      .make_attention = construct<AttentionPathway, KeyResidual>,
  };
}

}  // namespace depthroute
