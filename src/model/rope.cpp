#include "model/rope.h"

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace depthroute {
namespace {

// Llama 3 slows the pairs that turn fewer than low_freq_factor times over the original context, and spares those
// that turn more than high_freq_factor times.
double llama3_slowed_share(const RopeConfig& rope, double frequency) {
  const double turns = static_cast<double>(rope.original_max_positions) * frequency / (2 * std::numbers::pi);
  return std::clamp((rope.high_freq_factor - turns) / (rope.high_freq_factor - rope.low_freq_factor), 0.0, 1.0);
}

// YaRN does likewise between beta_slow and beta_fast turns, but ramps over the pairs' indices.
double yarn_slowed_share(const RopeConfig& rope, double pair, double head_width) {
  const auto pair_that_turns = [&](double turns) {
    const double wavelength = static_cast<double>(rope.original_max_positions) / (2 * std::numbers::pi * turns);
    return head_width * std::log(wavelength) / (2 * std::log(rope.theta));
  };
  const double fast = pair_that_turns(rope.beta_fast);
  const double slow = pair_that_turns(rope.beta_slow);
  const double low = std::max(rope.truncate ? std::floor(fast) : fast, 0.0);
  const double high = std::min(rope.truncate ? std::ceil(slow) : slow, head_width - 1);
  return std::clamp((pair - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
}

}  // namespace

at::Tensor rope_frequencies(const RopeConfig& rope, int64_t head_width) {
  std::vector<double> frequencies;
  const auto width = static_cast<double>(head_width);
  for (int64_t index = 0; index < head_width / 2; ++index) {
    const auto pair = static_cast<double>(index);
    const double frequency = std::pow(rope.theta, -2 * pair / width);
    double slowed_share = rope.scaling == RopeScaling::linear ? 1 : 0;
    if (rope.scaling == RopeScaling::llama3) slowed_share = llama3_slowed_share(rope, frequency);
    if (rope.scaling == RopeScaling::yarn) slowed_share = yarn_slowed_share(rope, pair, width);
    frequencies.push_back(std::lerp(frequency, frequency / rope.factor, slowed_share));
  }
  return at::tensor(at::ArrayRef<double>(frequencies), at::kDouble);
}

ops::Rotation rope_rotation(const RopeConfig& rope, const at::Tensor& frequencies, const at::Tensor& positions) {
  const at::Tensor angles = positions.unsqueeze(-1).mul(frequencies);
  return {angles.cos().mul_(rope.attention_factor).to(at::kFloat),
          angles.sin().mul_(rope.attention_factor).to(at::kFloat)};
}

}  // namespace depthroute
