#include "model/pathway_table.h"

// One line for each pathway: the file stream/NAME.cpp or attention/NAME.cpp defines NAME_pathway().
// clang-format off
#define DEPTHROUTE_PATHWAYS(PATHWAY) \
  PATHWAY(route)                     \
  PATHWAY(mhc)                       \
  PATHWAY(gated_residual)            \
  PATHWAY(denseformer)               \
  PATHWAY(mudd)                      \
  PATHWAY(hidden_residual)           \
  PATHWAY(late_skip)                 \
  PATHWAY(resformer)                 \
  PATHWAY(resformer_plus)            \
  PATHWAY(resformer_dense)           \
  PATHWAY(svformer)                  \
  PATHWAY(value_embedding)           \
  PATHWAY(neutreno)                  \
  PATHWAY(cla)                       \
  PATHWAY(query_residual)            \
  PATHWAY(key_residual)              \
  PATHWAY(map_residual)              \
  PATHWAY(value_direct)              \
  PATHWAY(cross_layer_attention)
// clang-format on

namespace depthroute {

#define DECLARE(name) PathwayDefinition name##_pathway();
DEPTHROUTE_PATHWAYS(DECLARE)

const std::vector<PathwayDefinition>& pathway_table() {
#define DEFINITION(name) name##_pathway(),
  static const std::vector<PathwayDefinition> table = {DEPTHROUTE_PATHWAYS(DEFINITION)};
  return table;
}

}  // namespace depthroute
