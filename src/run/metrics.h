#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "infer/evaluate.h"
#include "run/appended_file.h"
#include "run/event_file.h"
#include "run/wandb.h"
#include "train/trainer.h"

namespace depthroute {

inline constexpr std::string_view kMetricsFile = "metrics.jsonl";
inline constexpr std::string_view kLayersFile = "layers.jsonl";

// Appends to a run's metrics.jsonl, layers.jsonl and event file, a row at a time, so that the run can be watched.
class MetricsLog {
 public:
  // Keeps the rows up to `steps_done`, and drops the later ones that a killed run left behind.
  MetricsLog(const Path& run, int64_t steps_done);

  // Step 1, then every 10th up to 1,000, every 100th up to 10,000, and so on.
  static bool records_layers_at(int64_t step);

  // The event file's scalars go there too. One that is new gets the metrics of the steps so far.
  void copy_to(std::unique_ptr<WandbRun> wandb);

  void add_step(int64_t step, const StepResult& result, int64_t tokens_per_step);
  void add_layers(int64_t step, const GradientNorms& norms, const Json& mixing);
  void add_validation(int64_t step, const Evaluation& evaluation);
  // Puts the rows on disk. A checkpoint must never be ahead of them.
  void sync() const;

 private:
  void add_row(int64_t step, const Json& row) const;
  void add_scalars(int64_t step, const TaggedScalars& scalars) const;

  Path run_;
  AppendedFile metrics_;
  AppendedFile layers_;
  EventFile events_;
  std::unique_ptr<WandbRun> wandb_;
};

// Visits the rows of such a log, but for those that are torn, as the last of a killed or running run may be. A file
// that is absent has none.
void for_each_whole_row(const Path& file, const std::function<void(const Json&, const JsonFields&)>& visit);

struct Validation {
  int64_t step = 0;
  double seconds = 0;  // in the steps so far
  double loss = 0;
  std::vector<std::pair<std::string, double>> domain_losses = {};

  // From a row of metrics.jsonl.
  static Validation read(const JsonFields& row, double seconds);
};

// The held-out loss at step 0, which runs of release 0.1.0 lack.
std::optional<double> start_loss(const std::vector<Validation>& validations);

// Whether the last loss lies more than `margin` above an earlier one, as when a run has begun to overfit.
bool has_turned_upward(const std::vector<Validation>& validations, double margin);

struct MetricsSummary {
  int64_t steps = 0;                    // the last that has a row
  double loss = 0;                      // of the last step
  std::optional<double> held_out_loss;  // after the last step
  double tokens_per_second = 0;         // of the median step
  double seconds = 0;                   // in steps, without validation and saving
  std::vector<Validation> validations;
};

// Of the rows up to step `steps`. Fails if there is none.
MetricsSummary summarize_metrics(const Path& file, int64_t steps);

}  // namespace depthroute
