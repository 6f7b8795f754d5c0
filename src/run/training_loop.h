#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "base/files.h"
#include "base/progress.h"
#include "data/dataset.h"
#include "run/metrics.h"
#include "run/plan.h"
#include "train/trainer.h"

namespace depthroute {

// The steps from a trainer's present one to the last, with their validations and checkpoints. Every rank runs it.
class TrainingLoop {
 public:
  // `earlier_peak` is the memory that the steps so far have needed.
  TrainingLoop(const RunPlan& plan, const Dataset& data, Path folder, Trainer& trainer, int64_t earlier_peak);

  // Once any rank's `signal` is not 0, all save and throw Interrupted.
  void run(const std::string& label, const std::function<int()>& signal);

 private:
  void record(const PendingStep& pending, Progress& progress);
  void validate(int64_t step);
  void save() const;

  const RunPlan* plan_;
  const Dataset* data_;
  Path folder_;
  Trainer* trainer_;
  std::optional<MetricsLog> log_;  // on the first rank
  int64_t earlier_peak_;
};

}  // namespace depthroute
