#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace depthroute {

const std::vector<std::string>& names_of(Decay /*any*/) {
  static const std::vector<std::string> names = {"cosine", "linear", "constant", "wsd"};
  return names;
}

int64_t Schedule::branch_step() const {
  if (decay != Decay::wsd) return 0;
  const int64_t decaying = std::llround(decay_fraction * static_cast<double>(steps));
  return steps - std::max<int64_t>(decaying, decay_fraction > 0 ? 1 : 0);
}

double Schedule::rate_at(int64_t step) const {
  const double undecayed = step <= warmup ? peak * static_cast<double>(step) / static_cast<double>(warmup) : peak;
  if (decay == Decay::wsd) {
    const int64_t stable = branch_step();
    if (step <= stable) return undecayed;
    const double left = static_cast<double>(steps - step) / static_cast<double>(steps - stable);
    return std::min(undecayed, peak * std::lerp(final_ratio, 1.0, left));
  }
  if (step <= warmup || decay == Decay::constant) return undecayed;
  const int64_t first = warmup + 1;
  const double done = static_cast<double>(step - first) / static_cast<double>(std::max<int64_t>(1, steps - first));
  const double height = decay == Decay::cosine ? (1 + std::cos(std::numbers::pi * done)) / 2 : 1 - done;
  return peak * std::lerp(final_ratio, 1.0, height);
}

}  // namespace depthroute
