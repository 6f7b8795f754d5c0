#include "cli/variant_list.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "model/plugin/registry.h"

namespace depthroute::cli {
namespace {

constexpr const char* kBaselineSummary = "the backbone alone";

const char* kind_of(const PathwayDefinition& pathway) {
  return pathway.make_stream != nullptr ? "stream" : "attention";
}

std::string line(std::string label, std::string_view meaning) {
  constexpr size_t kLabelWidth = 26;
  label.resize(std::max(kLabelWidth, label.size() + 2), ' ');
  return concat(label, meaning, "\n");
}

std::string describe(const PathwayDefinition& pathway) {
  std::string text = line(pathway.name, concat(kind_of(pathway), " pathway: ", pathway.summary));
  for (const OptionSpec& option : pathway.options) {
    const std::string choices = option.choices.empty() ? "" : concat(" (", join(option.choices, ", "), ")");
    text += line(concat("  :", option.name, "=", option.fallback), option.help + choices);
  }
  for (const PathwayAlias& alias : pathway.aliases) {
    text += line(alias.name, concat(alias.summary, " = ", pathway.name, ":", alias.options));
  }
  return text;
}

Json options_to_json(const PathwayDefinition& pathway) {
  Json options = Json::array();
  for (const OptionSpec& option : pathway.options) {
    options.push_back({{"name", option.name}, {"default", option.fallback}, {"summary", option.help}});
    if (!option.choices.empty()) options.back()["choices"] = option.choices;
  }
  return options;
}

}  // namespace

std::string variant_list_text() {
  std::string text = line("baseline", kBaselineSummary);
  for (const PathwayDefinition* pathway : known_pathways()) text += "\n" + describe(*pathway);
  return text +
         "\nOptions are shown at their defaults, and a short name takes its pathway's options too. Join one stream\n"
         "pathway and one attention pathway with a plus, as in delta-block:blocks=6,null=true+svformer.\n";
}

std::string variant_list_json() {
  Json names = Json::array();
  names.push_back({{"name", "baseline"}, {"summary", kBaselineSummary}});
  for (const PathwayDefinition* known : known_pathways()) {
    const PathwayDefinition& pathway = *known;
    names.push_back({{"name", pathway.name},
                     {"summary", pathway.summary},
                     {"kind", kind_of(pathway)},
                     {"options", options_to_json(pathway)}});
    for (const PathwayAlias& alias : pathway.aliases) {
      names.push_back({{"name", alias.name},
                       {"summary", alias.summary},
                       {"kind", kind_of(pathway)},
                       {"stands_for", concat(pathway.name, ":", alias.options)}});
    }
  }
  return to_json_line({{"variants", std::move(names)}}) + "\n";
}

}  // namespace depthroute::cli
