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
};

// At most one stream pathway and one attention pathway; the baseline has neither.
struct Variant {
  std::optional<PathwayChoice> stream;
  std::optional<PathwayChoice> attention;

  // Reads names such as "delta-block:blocks=6+svformer". Limits that depend on depth are checked by validate().
  static Variant parse(std::string_view text);

  bool is_baseline() const { return !stream && !attention; }
  // Every option spelled out, so that a later default cannot change the meaning. Equal for equal variants.
  std::string full_name() const;
  // The shortest name that parses to this variant.
  std::string short_name() const;
};

}  // namespace depthroute
