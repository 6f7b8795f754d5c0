#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "run/plan.h"
#include "study/sweep.h"

namespace depthroute {

// The seconds of a training step of each plan, on random tokens. The plans take turns for `rounds` rounds, with one
// model alive at a time.
std::vector<double> time_steps(const std::vector<RunPlan>& plans, int rounds);

// The step times that a study has measured. Each is measured once, so that under a budget of time a run's number of
// steps is the same whenever the study is resumed.
class StepTimes {
 public:
  // From the `runtime` of study.json, or from `stored`.
  explicit StepTimes(const Json& runtime = Json::object());

  // Of a plan that is not yet fitted to the data. `overrides` are what its row and its point set.
  std::string key_of(const RunPlan& plan, const Settings& overrides) const;

  struct Entry {
    RunPlan plan;
    std::string key;
    bool takes_first_timing = false;  // in place of one for its seed
  };
  // The baseline comes first. A newcomer is timed beside it, since the machine may have another speed by now.
  std::vector<double> seconds_of(const std::vector<Entry>& entries);
  // Each seed has its own, so that a timing's error is part of the seeds' noise.
  std::vector<double> seconds_at_seed(const std::vector<Entry>& entries, int64_t seed);

  // What `runtime` is to hold of them.
  Json stored() const;

 private:
  Json first_;
  Json by_seed_;
};

}  // namespace depthroute
