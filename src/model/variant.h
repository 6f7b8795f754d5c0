#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "model/options.h"
#include "model/pathway_table.h"

namespace depthroute {

struct PathwayChoice {
  const PathwayDefinition* definition;
  Options options;

  // What the option needs of the others to have an effect, unless that holds.
  std::optional<std::string> unmet_condition(std::string_view option) const;
};

// At most one stream pathway and one attention pathway; the baseline has neither.
struct Variant {
  std::optional<PathwayChoice> stream;
  std::optional<PathwayChoice> attention;

  // Reads names such as "delta-block:blocks=6+svformer". Limits that depend on depth are checked by validate().
  static Variant parse(std::string_view text);

  // The same for a name that the user has typed, which must pass require_options_apply.
  static Variant parse_typed(std::string_view text);

  // Says which option was set and has no effect, if any. A full name, as files store it, sets them all and has none.
  std::optional<std::string> idle_option() const;
  // Fails if there is one.
  void require_options_apply() const;
  // Equal for variants that make the same model at this depth. The variant must be valid at it.
  std::string name_at_depth(int64_t layers) const;
  bool is_baseline() const { return !stream && !attention; }
  // Every option spelled out, so that a later default cannot change the meaning. Equal for equal variants.
  std::string full_name() const;
  // The shortest name that parses to this variant.
  std::string short_name() const;
};

}  // namespace depthroute
