#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/json.h"
#include "run/plan.h"
#include "study/sweep.h"

namespace depthroute {

// The seconds of a training step of each plan, on random tokens. The plans take turns for `rounds` rounds, with one
// model alive at a time.
std::vector<double> time_steps(const std::vector<RunPlan>& plans, int rounds);

// The step times that a study at equal wall-clock time has measured. Each is measured once, so that a run's number of
// steps is the same whenever the study is resumed.
class StepTimes {
 public:
  explicit StepTimes(Json stored = Json::object()) : stored_(std::move(stored)) {}

  struct Entry {
    RunPlan plan;
    Settings overrides;  // what its row and its point set
  };
  // The baseline comes first. A newcomer is timed beside it, since the machine may have another speed by now.
  std::vector<double> seconds_of(const std::vector<Entry>& entries);

  const Json& stored() const { return stored_; }

 private:
  Json stored_;
};

}  // namespace depthroute
