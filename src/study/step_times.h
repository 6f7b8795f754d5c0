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

  struct Entry {
    RunPlan plan;
    Settings overrides;               // what its row and its point set
    bool takes_first_timing = false;  // in place of one for its seed
  };
  // The baseline comes first. A newcomer is timed beside it, since the machine may have another speed by now.
  std::vector<double> seconds_of(const std::vector<Entry>& entries);
  // Each seed has its own, so that a timing's error is part of the seeds' noise.
  std::vector<double> seconds_at_seed(const std::vector<Entry>& entries, int64_t seed);

  // What `runtime` is to hold of them.
  Json stored() const;

 private:
  std::vector<double> look_up_or_time(const std::vector<Entry>& entries, Json& times) const;

  Json first_;
  Json by_seed_;
};

}  // namespace depthroute
