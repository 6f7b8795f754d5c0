#include "study/cost.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/error.h"
#include "study/statistics.h"

namespace depthroute {
namespace {

constexpr size_t kLeastBudgets = 3;

// One seed's final losses, which fall, over the logarithm of its tokens.
struct BudgetCurve {
  std::vector<double> losses;
  std::vector<double> log_tokens;

  // The first of the two budgets between which the loss lies, or that are nearest to it.
  size_t segment_of(double loss) const {
    const auto above = std::ranges::count_if(losses, [loss](double one) { return one > loss; });
    return std::clamp<size_t>(above, 1, losses.size() - 1) - 1;
  }

  double slope_of(size_t segment) const {
    return (log_tokens[segment + 1] - log_tokens[segment]) / (losses[segment + 1] - losses[segment]);
  }

  bool covers(double loss) const { return loss <= losses.front() && loss >= losses.back(); }

  // On a parabola through three budgets, since a straight line would overstate what a small gain is worth. Beyond the
  // budgets the line goes on, which understates a large one.
  double log_tokens_at(double loss) const {
    const size_t at = segment_of(loss);
    const double straight = log_tokens[at] + (slope_of(at) * (loss - losses[at]));
    if (!covers(loss)) return straight;
    const size_t first = std::min(at, losses.size() - 3);
    const double bend = (slope_of(first + 1) - slope_of(first)) / (losses[first + 2] - losses[first]);
    return std::clamp(straight + (bend * (loss - losses[at]) * (loss - losses[at + 1])), log_tokens[at],
                      log_tokens[at + 1]);
  }
};

std::optional<BudgetCurve> curve_of_seed(const std::vector<const VariantResult*>& budgets, size_t seed) {
  BudgetCurve curve;
  for (const VariantResult* budget : budgets) {
    const std::optional<RunMeasures>& run = budget->runs.at(seed).measures;
    if (!run || (!curve.losses.empty() && final_loss(*run) >= curve.losses.back())) return std::nullopt;
    curve.losses.push_back(final_loss(*run));
    curve.log_tokens.push_back(std::log(static_cast<double>(budget->tokens())));
  }
  return curve;
}

// Of a token's time in the row over that in the reference. Steps that were timed in turns say more than runs, which
// follow each other.
std::optional<double> log_slowdown(const Pairing& pairing, size_t seed) {
  const SeedResult& ours = pairing.variant.runs[seed];
  const SeedResult& theirs = pairing.reference.runs[seed];
  if (ours.step_seconds && theirs.step_seconds) {
    return std::log(*ours.step_seconds / static_cast<double>(pairing.variant.tokens_per_step)) -
           std::log(*theirs.step_seconds / static_cast<double>(pairing.reference.tokens_per_step));
  }
  const std::optional<double> speed = relative_speed(ours, theirs);
  return speed ? std::optional(-std::log(*speed)) : std::nullopt;
}

}  // namespace

std::vector<const VariantResult*> budgets_at(const PointResults& point, const std::vector<PointResults>& points,
                                             const StudyResults& study) {
  const VariantResult& reference = point.variants.front();
  if (study.is_timed()) return {};
  std::vector<const VariantResult*> budgets = {&reference};
  for (const Axis& axis : study.axes) {
    const auto is_budget = [](const std::string& name) {
      return name == "steps" || name == "tokens" || name == "warmup";
    };
    if (!std::ranges::all_of(axis.names, is_budget)) continue;
    for (const SweepSlice& slice : slices_along(points, axis)) {
      if (std::ranges::count(slice.points, &point) == 0) continue;
      for (const PointResults* other : slice.points) budgets.push_back(&other->variants.front());
    }
  }
  for (const VariantResult& other : reference.other_budgets) budgets.push_back(&other);
  std::ranges::stable_sort(budgets, {}, &VariantResult::tokens);
  budgets.erase(std::ranges::unique(budgets, {}, &VariantResult::tokens).begin(), budgets.end());
  return budgets;
}

std::optional<Cost> cost_of(const Pairing& pairing, const std::vector<const VariantResult*>& budgets,
                            const Difference& loss) {
  if (budgets.size() < kLeastBudgets) return std::nullopt;
  if (!loss.objection.empty()) return Cost{.reason = loss.objection};
  Difference tokens;
  Difference time;
  std::vector<double> slopes;
  size_t beyond = 0;
  for (size_t seed = 0; seed < pairing.variant.runs.size(); ++seed) {
    const std::optional<BudgetCurve> curve = curve_of_seed(budgets, seed);
    const std::optional<RunMeasures>& run = pairing.variant.runs[seed].measures;
    if (!curve || !run) {
      return Cost{.reason = concat(name_in_sentence(pairing.reference.name),
                                   "'s loss does not fall with each larger budget at every seed")};
    }
    const double reached = final_loss(*run);
    tokens.by_seed.push_back(std::log(static_cast<double>(pairing.variant.tokens())) - curve->log_tokens_at(reached));
    slopes.push_back(curve->slope_of(curve->segment_of(reached)));
    beyond += curve->covers(reached) ? 0 : 1;
    if (const auto slowdown = log_slowdown(pairing, seed)) time.by_seed.push_back(tokens.by_seed.back() + *slowdown);
  }
  tokens.of_text = time.of_text = {loss.of_text.value * std::pow(mean_of(slopes), 2), loss.of_text.degrees};
  Cost cost{.tokens = tokens, .time = time, .is_extrapolated = 2 * beyond > slopes.size()};
  if (time.by_seed.size() < slopes.size()) {
    cost.time.reset();
    cost.reason = "its runs were timed under other runtime settings";
  }
  return cost;
}

std::pair<bool, bool> losses_beyond_budgets(const PointResults& point) {
  const auto mean_losses = [](std::span<const VariantResult> variants) {
    std::vector<double> means;
    for (const VariantResult& variant : variants) {
      const std::vector<double> losses = losses_of(variant, {});
      if (!losses.empty()) means.push_back(mean_of(losses));
    }
    return means;
  };
  const std::vector<double> rows = mean_losses(point.variants);
  std::vector<double> budgets = mean_losses(point.variants.front().other_budgets);
  std::ranges::copy(mean_losses(std::span(point.variants).first(1)), std::back_inserter(budgets));
  if (rows.empty() || budgets.empty()) return {false, false};
  return {std::ranges::max(rows) > std::ranges::max(budgets), std::ranges::min(rows) < std::ranges::min(budgets)};
}

}  // namespace depthroute
