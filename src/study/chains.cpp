#include "study/chains.h"

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <string_view>

#include "base/error.h"

namespace depthroute {
namespace {

// All else is the same throughout a study, and under wsd no other default follows from the steps.
std::string constant_phase_of(const PlannedRow& row) {
  constexpr std::array<std::string_view, 7> kLater = {"steps",          "tokens",     "seconds",   "decay-fraction",
                                                      "final-lr-ratio", "eval-every", "save-every"};
  Settings settings = row.settings;
  std::erase_if(settings, [&kLater](const Setting& one) { return std::ranges::count(kLater, one.name) > 0; });
  return concat(row.name.substr(0, row.name.find('@')), " ", format_settings(settings));
}

}  // namespace

std::vector<Chain> list_chains(const std::vector<PlannedPoint>& points) {
  const auto decay_of = [](const RowAtPoint& one) { return one.row->plan.settings.schedule.branch_step(); };
  std::vector<Chain> chains;
  std::map<std::string, size_t> places;
  for (const PlannedPoint& point : points) {
    for (const PlannedRow& row : point.rows) {
      const RowAtPoint link = {&point, &row};
      const size_t place =
          decay_of(link) > 0 ? places.try_emplace(constant_phase_of(row), chains.size()).first->second : chains.size();
      if (place == chains.size()) chains.emplace_back();
      chains[place].push_back(link);
    }
  }
  for (Chain& chain : chains) std::ranges::stable_sort(chain, {}, decay_of);
  return chains;
}

}  // namespace depthroute
