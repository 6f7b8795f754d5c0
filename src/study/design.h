#pragma once

#include <string>
#include <vector>

#include "model/variant.h"
#include "study/sweep.h"

namespace depthroute {

// One row of a comparison: a variant with the settings that are its alone, as in "svformer@kv-heads=2".
struct RowSpec {
  std::string name;
  Variant variant;
  Settings settings;
  std::string typed;  // its name before any sweep over options

  bool is_swept() const { return name != typed; }
};

// What a study compares: every row at every point of the axes.
struct Design {
  std::vector<RowSpec> rows;  // the baseline first
  std::vector<Axis> axes;     // over flags; one over a pathway's options has become rows

  // `flags` are the names of the flags that may vary. A repeated name counts once; two names for one variant count
  // twice.
  static Design parse(const std::vector<std::string>& variants, const std::vector<std::string>& sweeps,
                      const std::vector<std::string>& flags);
};

}  // namespace depthroute
