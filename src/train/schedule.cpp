#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace depthroute {

const std::vector<std::string>& names_of(Decay /*any*/) {
  static const std::vector<std::string> names = {"cosine", "linear", "constant"};
  return names;
}

double Schedule::rate_at(int64_t step) const {
  if (step <= warmup) return peak * static_cast<double>(step) / static_cast<double>(warmup);
  if (decay == Decay::constant) return peak;
  const int64_t first = warmup + 1;
  const double done = static_cast<double>(step - first) / static_cast<double>(std::max<int64_t>(1, steps - first));
  const double height = decay == Decay::cosine ? (1 + std::cos(std::numbers::pi * done)) / 2 : 1 - done;
  return peak * std::lerp(final_ratio, 1.0, height);
}

}  // namespace depthroute
