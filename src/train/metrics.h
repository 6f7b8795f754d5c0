#pragma once

#include <cstdint>
#include <optional>

#include "base/files.h"
#include "base/json.h"
#include "infer/evaluate.h"
#include "train/trainer.h"

namespace depthroute {

// Appends to metrics.jsonl, a row at a time, so that a run can be watched.
class MetricsLog {
 public:
  // Keeps the rows up to `steps_done`, and drops the later ones that a killed run left behind.
  MetricsLog(Path file, int64_t steps_done);
  MetricsLog(const MetricsLog&) = delete;
  MetricsLog& operator=(const MetricsLog&) = delete;
  ~MetricsLog();

  void add_step(int64_t step, const StepResult& result, int64_t tokens_per_step, double seconds);
  void add_validation(int64_t step, const Evaluation& evaluation);
  // Puts the rows on disk. A checkpoint must never be ahead of them.
  void sync() const;

 private:
  void append(const Json& row) const;

  Path file_;
  int descriptor_ = -1;
};

struct MetricsSummary {
  double loss = 0;                      // of the last step
  std::optional<double> held_out_loss;  // after the last step
  double tokens_per_second = 0;         // of the median step
  double seconds = 0;                   // in steps, without validation and saving
};

// Fails unless the file reaches step `steps`.
MetricsSummary summarize_metrics(const Path& file, int64_t steps);

}  // namespace depthroute
