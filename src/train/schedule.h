#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace depthroute {

enum class Decay : std::uint8_t { cosine, linear, constant, wsd };

// In the order of the enumeration.
const std::vector<std::string>& names_of(Decay /*any*/);

// The learning rate rises linearly to `peak` over `warmup` steps, then decays to `final_ratio` of it at the last step.
// Under wsd it stays at the peak until the last `decay_fraction` of the steps, and then falls linearly.
struct Schedule {
  int64_t steps = 0;
  int64_t warmup = 0;
  double peak = 0;
  double final_ratio = 0.1;
  Decay decay = Decay::cosine;
  double decay_fraction = 0.2;

  // Steps are counted from 1.
  double rate_at(int64_t step) const;
  // Under wsd, the last step before the decay. The rates up to it are those of any longer run. Otherwise 0.
  int64_t branch_step() const;
};

}  // namespace depthroute
