#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags.h"
#include "cli/runtime_flags.h"
#include "cli/shape_flags.h"
#include "data/dataset.h"
#include "model/presets.h"
#include "run/plan.h"

namespace depthroute::cli {

// The flags that size a training step, which `train`, `compare` and `bench` share.
struct StepFlags {
  std::optional<int64_t> batch;
  std::optional<int64_t> length;
  std::optional<int64_t> micro_batch;
  bool recompute = false;

  void declare(Flags& flags);
  // `ranks` share each batch.
  void apply(const Preset& preset, TrainSettings& settings, at::Device device, int64_t ranks = 1) const;
};

// What a stored model takes in place of a preset.
Preset defaults_for_stored(const ModelConfig& model);

// The flags that describe a run, but for its variant, which `train` and `compare` share.
struct TrainFlags {
  std::string data;
  std::string out;
  std::optional<std::string> preset;
  std::optional<std::string> from;
  std::optional<int64_t> steps;
  std::optional<int64_t> tokens;
  std::optional<double> learning_rate;
  std::vector<std::string> rate_scales;
  std::vector<std::string> frozen;
  std::optional<int64_t> warmup;
  std::optional<int64_t> eval_every;
  std::string schedule = "cosine";
  TrainSettings settings;  // those whose defaults do not depend on the preset
  StepFlags step;
  ShapeFlags shape;
  RuntimeFlags runtime;
  bool json = false;
  int64_t ranks = 1;  // that share each batch; the launcher decides it, and no flag

  void declare(Flags& flags);
  // Without a variant, a stored model keeps its own and a preset is the baseline.
  RunPlan plan(const Dataset& dataset, const std::optional<Variant>& variant) const;
  // The same before fit_to_data. Without data, a preset keeps its vocabulary.
  RunPlan unfitted_plan(const Dataset* dataset, const std::optional<Variant>& variant) const;
};

}  // namespace depthroute::cli
