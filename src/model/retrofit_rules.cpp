#include "model/retrofit_rules.h"

#include <algorithm>
#include <string>

namespace depthroute {
namespace {

Options overridden(Options options, const std::string& assignments) {
  if (!assignments.empty()) options.assign(assignments);
  return options;
}

int64_t count_unmet(const Options& options, const std::string& assignments) {
  const Options wanted = overridden(options, assignments);
  return std::ranges::count_if(options.values(),
                               [&wanted](const auto& option) { return option.second != wanted.text(option.first); });
}

// The first of those whose condition is closest to being met.
const RetrofitRule* nearest_rule(const PathwayChoice& choice) {
  const std::vector<RetrofitRule>& rules = choice.definition->retrofit;
  const auto distance = [&choice](const RetrofitRule& rule) { return count_unmet(choice.options, rule.when); };
  return rules.empty() ? nullptr : &*std::ranges::min_element(rules, {}, distance);
}

const RetrofitRule* matching_rule(const PathwayChoice& choice) {
  const RetrofitRule* rule = nearest_rule(choice);
  return rule != nullptr && count_unmet(choice.options, rule->when) == 0 ? rule : nullptr;
}

}  // namespace

PathwayChoice with_retrofit_options(PathwayChoice choice) {
  if (const RetrofitRule* rule = matching_rule(choice)) {
    const Options wanted = overridden(choice.options, rule->options);
    for (const auto& [name, value] : wanted.values()) {
      if (wanted.was_set(name) && !choice.options.was_set(name)) choice.options.set(name, value);
    }
  }
  return choice;
}

LogitChange logit_change(const PathwayChoice& choice) {
  const RetrofitRule* rule = matching_rule(choice);
  if (rule == nullptr || count_unmet(choice.options, rule->options) > 0) return LogitChange::expected;
  return rule->rescales ? LogitChange::by_eps : LogitChange::none;
}

std::optional<PathwayChoice> nearest_unchanging(const PathwayChoice& choice) {
  const RetrofitRule* rule = nearest_rule(choice);
  if (rule == nullptr) return std::nullopt;
  return PathwayChoice{choice.definition, overridden(overridden(choice.options, rule->when), rule->options)};
}

TensorSpec with_retrofit_start(const PathwayChoice& choice, TensorSpec spec) {
  const RetrofitRule* rule = matching_rule(choice);
  if (rule == nullptr) return spec;
  for (const TensorStart& start : rule->starts) {
    if (!spec.name.ends_with(start.suffix)) continue;
    spec.start.assign(start.last ? spec.elements() : 1, start.value);
    spec.start.back() = start.last.value_or(start.value);
  }
  return spec;
}

}  // namespace depthroute
