#include "model/attention/pathway.h"

#include "ops/attention/attention.h"

namespace depthroute {

at::Tensor AttentionSite::all_keys(const at::Tensor& fresh) const {
  return cache != nullptr ? cache->extend(layer, KvCache::Kind::keys, fresh) : fresh;
}

at::Tensor AttentionSite::all_values(const at::Tensor& fresh) const {
  return cache != nullptr ? cache->extend(layer, KvCache::Kind::values, fresh) : fresh;
}

at::Tensor AttentionSite::attend(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values) const {
  return ops::attention(queries, keys, values, padding);
}

at::Tensor AttentionPathway::attend(const AttentionSite& site, const ops::Heads& heads,
                                    std::vector<at::Tensor>& /*carried*/) const {
  return site.attend(heads.queries, site.all_keys(heads.keys), site.all_values(heads.values));
}

std::unique_ptr<AttentionPathway> make_attention_pathway(const ModelConfig& config) {
  const std::optional<PathwayChoice>& choice = config.variant.attention;
  return choice ? choice->definition->make_attention(choice->options, config) : std::make_unique<AttentionPathway>();
}

}  // namespace depthroute
