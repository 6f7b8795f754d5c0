#include "infer/sampling.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/error.h"
#include "infer/limits.h"

namespace depthroute {
namespace {

struct Candidate {
  double weight;  // proportional to its probability
  Token token;
};

// A total order, so that the result does not depend on how the standard library sorts.
bool likelier(const Candidate& a, const Candidate& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
}

double total_weight(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

Token likeliest(std::span<const float> logits) {
  const auto best = std::ranges::max_element(logits);
  require(std::isfinite(*best) && std::ranges::none_of(logits, [](float logit) { return std::isnan(logit); }),
          kNotFinite);
  return static_cast<Token>(best - logits.begin());
}

std::vector<Candidate> weigh(std::span<const float> logits, double highest, double temperature) {
  std::vector<Candidate> candidates;
  candidates.reserve(logits.size());
  for (size_t token = 0; token < logits.size(); ++token) {
    const double weight = std::exp((logits[token] - highest) / temperature);
    if (weight > 0) candidates.push_back({weight, static_cast<Token>(token)});
  }
  return candidates;
}

void keep_top_k(std::vector<Candidate>& candidates, int64_t count) {
  std::ranges::partial_sort(candidates, candidates.begin() + count, likelier);
  candidates.resize(count);
}

void keep_top_p(std::vector<Candidate>& candidates, double share) {
  const double total = total_weight(candidates);
  // Tokens below this weigh less together than what is cut, so most of a vocabulary need not be sorted.
  const double negligible = (1 - share) * total / static_cast<double>(candidates.size());
  std::erase_if(candidates, [negligible](const Candidate& candidate) { return candidate.weight < negligible; });
  std::ranges::sort(candidates, likelier);
  size_t count = 1;
  for (double kept = candidates[0].weight; count < candidates.size() && kept < share * total; ++count) {
    kept += candidates[count].weight;
  }
  candidates.resize(count);
}

}  // namespace

Token sample(std::span<const float> logits, const SamplingSettings& settings, Random& random) {
  const Token best = likeliest(logits);
  if (settings.temperature == 0) return best;

  std::vector<Candidate> candidates = weigh(logits, logits[best], settings.temperature);
  if (settings.top_k > 0 && settings.top_k < std::ssize(candidates)) keep_top_k(candidates, settings.top_k);
  if (settings.top_p < 1) keep_top_p(candidates, settings.top_p);

  double remaining = random.uniform() * total_weight(candidates);
  for (const Candidate& candidate : candidates) {
    remaining -= candidate.weight;
    if (remaining < 0) return candidate.token;
  }
  return best;
}

}  // namespace depthroute
