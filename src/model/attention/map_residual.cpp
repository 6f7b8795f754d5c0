// A residual on the attention matrix. The first layer's is computed again, since storing it would be quadratic in
// length.

#include "model/attention/pathway.h"

namespace depthroute {
namespace {

class MapResidual final : public AttentionPathway {
 public:
  at::Tensor attend(const AttentionSite& site, const ops::Heads& heads,
                    std::vector<at::Tensor>& carried) const override {
    const at::Tensor keys = site.all_keys(heads.keys);
    const at::Tensor values = site.all_values(heads.values);
    if (site.layer == 0) carried.insert(carried.end(), {heads.queries, keys});
    const at::Tensor own = site.attend(heads.queries, keys, values);
    return site.layer == 0 ? own : fixed_mix({site.attend(carried[0], carried[1], values), own}, {0.5, 0.5});
  }
};

}  // namespace

PathwayDefinition map_residual_pathway() {
  return {
      .name = "map-residual",
      .summary = "weighs values by the mean of the first layer's attention matrix and its own",
      .make_attention = construct<AttentionPathway, MapResidual>,
  };
}

}  // namespace depthroute
