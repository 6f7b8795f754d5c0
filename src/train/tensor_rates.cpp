#include "train/tensor_rates.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"

namespace depthroute {

RateScale RateScale::parse(std::string_view text) {
  const size_t equals = text.rfind('=');
  const std::optional<double> factor =
      equals == std::string_view::npos ? std::nullopt : parse_real(trim(text.substr(equals + 1)));
  if (!factor) fail("--lr-scale takes PATTERN=FACTOR, such as layers.0=2, not '", text, "'");
  require(*factor > 0, "--lr-scale '", text, "' needs a factor above 0; --freeze keeps tensors as they are");
  return {TensorPattern(text.substr(0, equals)), *factor};
}

std::string RateScale::text() const { return concat(pattern.text(), "=", format_shortest(factor)); }

bool TensorRates::is_frozen(const TensorSpec& spec) const {
  return std::ranges::any_of(frozen, [&spec](const TensorPattern& pattern) { return pattern.matches(spec); });
}

double TensorRates::peak_for(const TensorSpec& spec, double usual_peak) const {
  double peak = spec.role == TensorRole::pathway ? pathway_peak.value_or(usual_peak) : usual_peak;
  for (const RateScale& scale : scales) {
    if (scale.pattern.matches(spec)) peak *= scale.factor;
  }
  return peak;
}

int64_t TensorRates::count_trainable(const ModelConfig& model) const {
  int64_t count = 0;
  for (const TensorSpec& spec : tensor_table(model)) count += is_frozen(spec) ? 0 : spec.elements();
  return count;
}

void TensorRates::require_fit(const std::vector<ModelConfig>& models) const {
  std::vector<TensorSpec> all;
  for (const ModelConfig& model : models) std::ranges::move(tensor_table(model), std::back_inserter(all));
  for (const TensorPattern& pattern : frozen) pattern.require_match(all, "--freeze");
  for (const RateScale& scale : scales) scale.pattern.require_match(all, "--lr-scale");

  const bool has_pathway = std::ranges::count(all, TensorRole::pathway, &TensorSpec::role) > 0;
  std::erase_if(all, [this](const TensorSpec& spec) { return is_frozen(spec); });
  require(!all.empty(), "--freeze leaves nothing to train", has_pathway ? "" : ": the variant adds no tensors");
}

}  // namespace depthroute
