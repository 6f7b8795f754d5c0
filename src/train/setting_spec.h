#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "base/json.h"

namespace depthroute {

struct Range {
  double least = -std::numeric_limits<double>::infinity();
  double most = std::numeric_limits<double>::infinity();
};

// Of an enumeration that has a names_of().
template <typename Enumeration>
const std::string& name_of(Enumeration value) {
  return names_of(value).at(static_cast<size_t>(value));
}

enum class OnResume : std::uint8_t {
  fixed,
  may_grow,  // in a run; a study keeps it fixed
  free,      // it changes the result by rounding at most
};

// All that is said of a setting besides its type and its default, which are those of its member.
struct SettingSpec {
  std::string name;       // the flag without its dashes
  std::string help = {};  // a setting that the user cannot give has none, and no flag
  // For the help, where the default is worked out from other things, such as the preset.
  std::string derived_default = {};
  Range range = {};
  std::vector<std::string> choices = {};  // of a string; an enumeration has names_of()
  // What a stored file without it means: the behaviour from before the setting existed, whatever the default is now.
  Json when_absent = nullptr;
  OnResume on_resume = OnResume::fixed;
  bool varies_in_study = true;  // by row, or along a sweep
  bool changes_step_time = false;
  bool may_differ_by_rank = false;
  bool in_bench = false;   // `bench` and `info` take its flag too
  std::string label = {};  // for messages, if it has no flag

  bool has_flag() const { return !help.empty(); }
  std::string flag() const { return "--" + name; }
  // In run.json and study.json.
  std::string key() const;
  const char* section() const { return on_resume == OnResume::free ? "runtime" : "settings"; }
};

}  // namespace depthroute
