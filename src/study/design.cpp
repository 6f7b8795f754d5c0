#include "study/design.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "model/variant_syntax.h"

namespace depthroute {
namespace {

using Names = std::vector<std::string>;

// Marks an option that has a flag's name, as resformer's `layers` does.
constexpr std::string_view kOptionPrefix = "option.";

bool is_among(const Names& names, const std::string& name) { return std::ranges::count(names, name) > 0; }

RowSpec parse_row(std::string_view text, const Names& flags) {
  const Names parts = split(text, '@');
  RowSpec row{std::string(trim(text)), Variant::parse(parts.front()), {}};
  for (size_t index = 1; index < parts.size(); ++index) {
    const std::string_view part = parts[index];
    const size_t equals = part.find('=');
    require(equals != std::string_view::npos, "variant '", text, "': expected @SETTING=VALUE, not '@", part, "'");
    const Setting setting = Setting::make(part.substr(0, equals), part.substr(equals + 1));
    require(is_among(flags, setting.name), "variant '", text, "': '", setting.name,
            "' is not a setting that can vary in a study; ", suggest(setting.name, flags));
    row.settings.push_back(setting);
  }
  return row;
}

Names option_names(const Variant& variant) {
  Names names;
  for (const auto& choice : {variant.stream, variant.attention}) {
    if (!choice) continue;
    for (const OptionSpec& option : choice->definition->options) names.push_back(option.name);
  }
  return names;
}

// The pathway's text with those of the options that it takes and does not spell out.
std::string pathway_with(const PathwayText& pathway, const Settings& options) {
  const Variant alone = Variant::parse(pathway.whole);
  Names spelled;
  if (pathway.options)
    spelled = Options((alone.stream ? alone.stream : alone.attention)->options).assign(*pathway.options);
  Names added;
  for (const Setting& option : options) {
    const std::string name = option.name.substr(option.name.starts_with(kOptionPrefix) ? kOptionPrefix.size() : 0);
    if (is_among(option_names(alone), name) && !is_among(spelled, name))
      added.push_back(concat(name, "=", option.value));
  }
  return added.empty() ? concat(pathway.whole) : concat(pathway.whole, pathway.options ? "," : ":", join(added, ","));
}

std::string row_with(const std::string& name, const Settings& options) {
  const std::string variant = name.substr(0, name.find('@'));
  Names pathways;
  for (const PathwayText& pathway : split_variant(variant)) pathways.push_back(pathway_with(pathway, options));
  return join(pathways, "+") + name.substr(variant.size());
}

void add_row(std::vector<RowSpec>& rows, std::string_view name, const Names& flags) {
  if (std::ranges::count(rows, trim(name), &RowSpec::name) == 0) rows.push_back(parse_row(name, flags));
}

// A row that lacks the options, as the baseline does, stays one row and is trained once.
std::vector<RowSpec> spread_over(const std::vector<RowSpec>& rows, const Axis& axis, const Names& flags) {
  Names known = flags;
  for (const RowSpec& row : rows) {
    for (const std::string& option : option_names(row.variant)) {
      known.insert(known.end(), {option, concat(kOptionPrefix, option)});
    }
  }
  for (const std::string& name : axis.names) {
    require(is_among(known, name), "--sweep: '", name,
            "' is neither a setting that can vary in a study nor an option of these variants; ", suggest(name, known));
  }
  std::vector<RowSpec> spread;
  bool has_changed = false;
  for (const RowSpec& row : rows) {
    for (const Settings& options : axis.values) {
      const std::string name = row_with(row.name, options);
      has_changed = has_changed || name != row.name;
      add_row(spread, name, flags);
    }
  }
  const bool has_flag = std::ranges::find_first_of(axis.names, flags) != axis.names.end();
  require(!has_flag, "--sweep ", join(axis.names, "/"), " ties a flag to a pathway's option; sweep them apart");
  require(has_changed, "--sweep ", join(axis.names, "/"), " changes nothing, since the variants spell that out");
  return spread;
}

}  // namespace

Design Design::parse(const Names& variants, const Names& sweeps, const Names& flags) {
  Design design;
  add_row(design.rows, "baseline", flags);
  for (const std::string& name : variants) add_row(design.rows, name, flags);
  for (const Axis& axis : parse_axes(sweeps)) {
    if (!std::ranges::all_of(axis.names, [&flags](const std::string& name) { return is_among(flags, name); })) {
      design.rows = spread_over(design.rows, axis, flags);
      continue;
    }
    for (const RowSpec& row : design.rows) {
      for (const Setting& own : row.settings) {
        require(!axis.has(own.name), "variant '", row.name, "' sets ", own.name, ", which --sweep sets too");
      }
    }
    design.axes.push_back(axis);
  }
  return design;
}

}  // namespace depthroute
