// A residual on the queries.

#include "model/attention/pathway.h"

namespace depthroute {
namespace {

class QueryResidual final : public AttentionPathway {
 public:
  at::Tensor attend(const AttentionSite& site, const ops::Heads& heads,
                    std::vector<at::Tensor>& carried) const override {
    if (site.layer > 0)
      return site.attend_cached({fixed_mix({carried[0], heads.queries}, {0.5, 0.5}), heads.keys, heads.values});
    carried.push_back(heads.queries);
    return site.attend_cached(heads);
  }
};

}  // namespace

PathwayDefinition query_residual_pathway() {
  return {
      .name = "query-residual",
      .summary = "attends with the mean of the first layer's queries and its own",
      .make_attention = construct<AttentionPathway, QueryResidual>,
  };
}

}  // namespace depthroute
