#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace depthroute {

enum class Decay : std::uint8_t { cosine, linear, constant };

// In the order of the enumeration.
const std::vector<std::string>& names_of(Decay /*any*/);

// The learning rate rises linearly to `peak` over `warmup` steps, then decays to `final_ratio` of it at the last step.
struct Schedule {
  int64_t steps = 0;
  int64_t warmup = 0;
  double peak = 0;
  double final_ratio = 0.1;
  Decay decay = Decay::cosine;

  // Steps are counted from 1.
  double rate_at(int64_t step) const;
};

}  // namespace depthroute
