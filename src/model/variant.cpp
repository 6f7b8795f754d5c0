#include "model/variant.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "model/plugin/registry.h"
#include "model/variant_syntax.h"

namespace depthroute {
namespace {

constexpr std::string_view kBaselineName = "baseline";
constexpr size_t kLongestName = 1000;

PathwayChoice find_pathway(std::string_view name) {
  std::vector<std::string> names = {std::string(kBaselineName)};
  for (const PathwayDefinition* known : known_pathways()) {
    const PathwayDefinition& definition = *known;
    PathwayChoice choice{&definition, Options(definition.options)};
    if (definition.name == name) return choice;
    names.push_back(definition.name);
    for (const PathwayAlias& alias : definition.aliases) {
      if (alias.name == name) {
        choice.options.assign(alias.options);
        return choice;
      }
      names.push_back(alias.name);
    }
  }
  fail("unknown name '", name, "'; ", suggest(name, names),
       " (`depthroute info --variants` lists them all, and one of your own needs --plugin FILE)");
}

PathwayChoice parse_pathway(const PathwayText& text) {
  require(!text.name.empty(), "a pathway's name is missing");
  require(text.name != kBaselineName, "'baseline' stands alone: it takes no options and no second pathway");
  PathwayChoice choice = find_pathway(text.name);
  if (text.options) choice.options.assign(*text.options);
  return choice;
}

std::string spell(const std::string& name, const std::vector<std::string>& assignments) {
  return assignments.empty() ? name : concat(name, ":", join(assignments, ","));
}

std::vector<std::string> options_in_full_name(const PathwayChoice& choice) {
  const Options defaults(choice.definition->options);
  std::vector<std::string> names;
  for (const OptionSpec& spec : choice.definition->options) {
    if (!spec.added_later || choice.options.text(spec.name) != defaults.text(spec.name)) names.push_back(spec.name);
  }
  return names;
}

std::string full_pathway_name(const PathwayChoice& choice) {
  std::vector<std::string> assignments;
  for (const std::string& name : options_in_full_name(choice)) {
    assignments.push_back(concat(name, "=", choice.options.text(name)));
  }
  return spell(choice.definition->name, assignments);
}

std::vector<std::string> differences(const Options& options, const Options& reference) {
  std::vector<std::string> assignments;
  for (const auto& [name, value] : options.values()) {
    if (value != reference.text(name)) assignments.push_back(concat(name, "=", value));
  }
  return assignments;
}

// An alias fits only if none of its own options is overridden: "delta:read=replace" would mislead.
std::string short_pathway_name(const PathwayChoice& choice) {
  const Options defaults(choice.definition->options);
  std::string best_name = choice.definition->name;
  std::vector<std::string> best = differences(choice.options, defaults);
  for (const PathwayAlias& alias : choice.definition->aliases) {
    Options implied = defaults;
    const bool fits = std::ranges::all_of(implied.assign(alias.options), [&](const std::string& name) {
      return implied.text(name) == choice.options.text(name);
    });
    std::vector<std::string> rest = differences(choice.options, implied);
    if (fits && (rest.size() < best.size() || best_name == choice.definition->name)) {
      best_name = alias.name;
      best = std::move(rest);
    }
  }
  return spell(best_name, best);
}

std::string name_with(const Variant& variant, std::string (*pathway_name)(const PathwayChoice&)) {
  std::vector<std::string> names;
  if (variant.stream) names.push_back(pathway_name(*variant.stream));
  if (variant.attention) names.push_back(pathway_name(*variant.attention));
  return names.empty() ? std::string(kBaselineName) : join(names, "+");
}

void add_pathway(Variant& variant, PathwayChoice choice) {
  const bool is_stream = choice.definition->make_stream != nullptr;
  std::optional<PathwayChoice>& slot = is_stream ? variant.stream : variant.attention;
  if (slot) {
    fail("'", short_pathway_name(*slot), "' and '", short_pathway_name(choice), "' are both ",
         is_stream ? "stream" : "attention", " pathways; a variant has at most one of each sort");
  }
  slot = std::move(choice);
}

}  // namespace

std::optional<std::string> PathwayChoice::unmet_condition(std::string_view option) const {
  const auto scope = std::ranges::find(definition->scopes, option, &OptionScope::option);
  const auto holds = [this](const std::string& condition) {
    Options wanted = options;
    wanted.assign(condition);
    return wanted.values() == options.values();
  };
  if (scope == definition->scopes.end() || std::ranges::any_of(scope->conditions, holds)) return std::nullopt;
  return join(scope->conditions, " or ");
}

Variant Variant::parse(std::string_view text) {
  require(text.size() <= kLongestName, "a variant's name may have at most ", kLongestName, " characters");
  Variant variant;
  if (trim(text) == kBaselineName) return variant;
  try {
    for (const PathwayText& part : split_variant(text)) add_pathway(variant, parse_pathway(part));
  } catch (const Error& error) {
    fail("variant '", text, "': ", error.what());
  }
  return variant;
}

Variant Variant::parse_typed(std::string_view text) {
  Variant variant = parse(text);
  variant.require_options_apply();
  return variant;
}

void Variant::require_options_apply() const {
  if (const auto problem = idle_option()) fail(*problem);
}

std::optional<std::string> Variant::idle_option() const {
  for (const auto& choice : {stream, attention}) {
    if (!choice) continue;
    const Options& options = choice->options;
    if (std::ranges::all_of(options_in_full_name(*choice), [&](const auto& name) { return options.was_set(name); }))
      continue;
    for (const auto& [name, value] : options.values()) {
      const std::optional<std::string> condition = choice->unmet_condition(name);
      if (!condition || !options.was_set(name)) continue;
      return concat("variant '", short_name(), "': option '", name, "' has no effect without ", *condition,
                    "; leave it out");
    }
  }
  return std::nullopt;
}

std::string Variant::name_at_depth(int64_t layers) const {
  Variant variant = *this;
  for (std::optional<PathwayChoice>* slot : {&variant.stream, &variant.attention}) {
    std::optional<PathwayChoice>& choice = *slot;
    if (choice && choice->definition->normalize != nullptr) choice->definition->normalize(choice->options, layers);
  }
  return variant.full_name();
}

std::string Variant::full_name() const { return name_with(*this, full_pathway_name); }

std::string Variant::short_name() const { return name_with(*this, short_pathway_name); }

}  // namespace depthroute
