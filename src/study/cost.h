#pragma once

// Whether a row is worth its cost: what its reference would need for the same loss.

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "study/results.h"
#include "study/verdict.h"

namespace depthroute {

struct Cost {
  // The logarithm of the row's tokens over those that the reference needs, and the same of their times.
  std::optional<Difference> tokens = {};
  std::optional<Difference> time = {};
  bool is_extrapolated = false;
  std::string reason = {};  // why one of them is absent
};

// The point's reference at each budget that it was trained to the end of, from the least: its own, those that --cost
// added, and those of other `points` along a sweep of the budget.
std::vector<const VariantResult*> budgets_at(const PointResults& point, const std::vector<PointResults>& points,
                                             const StudyResults& study);

// `loss` is the pairing's own difference. Nothing from fewer than three budgets.
std::optional<Cost> cost_of(const Pairing& pairing, const std::vector<const VariantResult*>& budgets,
                            const Difference& loss);

// Whether some row's mean loss lies above that of all the reference's budgets, and whether some row's lies below.
std::pair<bool, bool> losses_beyond_budgets(const PointResults& point);

}  // namespace depthroute
