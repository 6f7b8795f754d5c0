#include "study/design.h"

#include <algorithm>

#include <iterator>
#include "base/error.h"
#include "base/strings.h"
#include "model/variant_syntax.h"

namespace depthroute {
namespace {

using Names = std::vector<std::string>;

// Marks an option that has a flag's name, as resformer's `layers` does.
constexpr std::string_view kOptionPrefix = "option.";

bool is_among(const Names& names, const std::string& name) { return std::ranges::count(names, name) > 0; }

std::string option_name(const std::string& swept) {
  return swept.substr(swept.starts_with(kOptionPrefix) ? kOptionPrefix.size() : 0);
}

RowSpec parse_row(std::string_view text, const Names& flags) {
  const Names parts = split(text, '@');
  RowSpec row{std::string(trim(text)), Variant::parse(parts.front()), {}, {}};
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
  const std::optional<PathwayChoice>& choice = alone.stream ? alone.stream : alone.attention;
  if (!choice) return concat(pathway.whole);
  if (pathway.options) spelled = Options(choice->options).assign(*pathway.options);
  Names added;
  for (const Setting& option : options) {
    const std::string name = option_name(option.name);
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

// The row without those of the `swept` options that have no effect beside its others.
std::string without_idle_options(const std::string& name, const Names& swept) {
  const std::string variant = name.substr(0, name.find('@'));
  Names pathways;
  for (const PathwayText& pathway : split_variant(variant)) {
    const Variant alone = Variant::parse(pathway.whole);
    const std::optional<PathwayChoice>& choice = alone.stream ? alone.stream : alone.attention;
    Names kept = pathway.options ? split(*pathway.options, ',') : Names();
    const size_t dropped = std::erase_if(kept, [&](const std::string& assignment) {
      const std::string option = assignment.substr(0, assignment.find('='));
      return is_among(swept, option) && choice && choice->unmet_condition(option);
    });
    pathways.push_back(dropped == 0 ? concat(pathway.whole)
                                    : concat(pathway.name, kept.empty() ? "" : ":", join(kept, ",")));
  }
  return join(pathways, "+") + name.substr(variant.size());
}

void add_row(std::vector<RowSpec>& rows, std::string_view name, std::string_view typed, const Names& flags) {
  if (std::ranges::count(rows, trim(name), &RowSpec::name) == 0)
    rows.emplace_back(parse_row(name, flags)).typed = trim(typed);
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
      add_row(spread, name, row.typed, flags);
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
  add_row(design.rows, "baseline", "baseline", flags);
  for (const std::string& name : variants) add_row(design.rows, name, name, flags);
  Names swept_options;
  for (const Axis& axis : parse_axes(sweeps)) {
    if (!std::ranges::all_of(axis.names, [&flags](const std::string& name) { return is_among(flags, name); })) {
      design.rows = spread_over(design.rows, axis, flags);
      std::ranges::transform(axis.names, std::back_inserter(swept_options), option_name);
      continue;
    }
    for (const RowSpec& row : design.rows) {
      for (const Setting& own : row.settings) {
        require(!axis.has(own.name), "variant '", row.name, "' sets ", own.name, ", which --sweep sets too");
      }
    }
    design.axes.push_back(axis);
  }

  // Only now, since whether an option applies may depend on another that is swept.
  std::vector<RowSpec> rows;
  for (const RowSpec& row : design.rows) {
    add_row(rows, row.is_swept() ? without_idle_options(row.name, swept_options) : row.name, row.typed, flags);
  }
  for (const std::string& option : swept_options) {
    const auto sets_it = [&option](const std::optional<PathwayChoice>& choice) {
      return choice && choice->options.was_set(option);
    };
    require(std::ranges::any_of(rows,
                                [&](const RowSpec& row) {
                                  return row.is_swept() &&
                                         (sets_it(row.variant.stream) || sets_it(row.variant.attention));
                                }),
            "--sweep ", option, " has no effect on any of these variants");
  }
  design.rows = std::move(rows);
  return design;
}

}  // namespace depthroute
