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
std::string constant_phase_of(const PlannedRun& run) {
  const PlannedRow& row = *run.row;
  constexpr std::array<std::string_view, 7> kLater = {"steps",          "tokens",     "seconds",   "decay-fraction",
                                                      "final-lr-ratio", "eval-every", "save-every"};
  Settings settings = row.settings;
  std::erase_if(settings, [&kLater](const Setting& one) { return std::ranges::count(kLater, one.name) > 0; });
  return concat(row.name.substr(0, row.name.find('@')), " ", format_settings(settings), " ", run.seed);
}

}  // namespace

std::vector<Chain> list_chains(const std::vector<PlannedRun>& runs) {
  const auto decay_of = [](const PlannedRun& run) { return run.settings().schedule.branch_step(); };
  std::vector<Chain> chains;
  std::map<std::string, size_t> places;
  for (const PlannedRun& run : runs) {
    const size_t place =
        decay_of(run) > 0 ? places.try_emplace(constant_phase_of(run), chains.size()).first->second : chains.size();
    if (place == chains.size()) chains.emplace_back();
    chains[place].push_back(run);
  }
  for (Chain& chain : chains) std::ranges::stable_sort(chain, {}, decay_of);
  return chains;
}

}  // namespace depthroute
