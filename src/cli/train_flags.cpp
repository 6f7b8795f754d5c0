#include "cli/train_flags.h"

#include <algorithm>

#include "base/error.h"
#include "cli/runtime_flags.h"
#include "cli/setting_flags.h"
#include "infer/data_tokenizer.h"
#include "ops/device.h"
#include "retrofit/retrofit.h"
#include "run/run_folder.h"
#include "run/work_folder.h"
#include "train/memory.h"

namespace depthroute::cli {
namespace {

// The Delta paper's. A rate that suits a small model from scratch would wreck a trained one.
constexpr double kFineTuningRate = 5e-5;

Preset preset_for_scratch(const TrainFlags& flags, const Dataset* dataset) {
  Preset preset = find_preset(flags.preset.value_or("tiny"));
  if (dataset != nullptr && dataset->tokenizer) preset.model.vocab = dataset->tokenizer->size();
  preset.model = flags.shape.apply(preset.model);
  return preset;
}

Preset preset_for_stored(const TrainFlags& flags, const ModelConfig& model) {
  const std::optional<std::string> misplaced = flags.preset ? "--preset" : flags.shape.first_given();
  if (misplaced) fail(*misplaced, " does not go with --from, whose model has its own shape");
  return defaults_for_stored(model);
}

Schedule resolve_schedule(const TrainFlags& flags, const Preset& preset, int64_t tokens_per_step) {
  const std::set<std::string>& given = flags.settings.given;
  require(!given.contains("steps") || !flags.tokens, "give --steps or --tokens, not both");
  Schedule schedule = flags.settings.values.schedule;
  if (!given.contains("steps"))
    schedule.steps = flags.tokens ? ((*flags.tokens - 1) / tokens_per_step) + 1 : preset.steps;
  require(static_cast<double>(schedule.steps) <= kMostSteps, "--tokens makes ", schedule.steps, " steps, and at most ",
          static_cast<int64_t>(kMostSteps), " are allowed");
  if (!given.contains("warmup"))
    schedule.warmup = preset.warmup * std::min(schedule.steps, preset.steps) / preset.steps;
  if (!given.contains("lr")) schedule.peak = preset.learning_rate;
  return schedule;
}

}  // namespace

Preset defaults_for_stored(const ModelConfig& model) {
  Preset preset = find_preset("tiny");
  preset.model = model;
  preset.length = std::min(preset.length, model.usable_positions());
  preset.learning_rate = kFineTuningRate;
  return preset;
}

void SettingFlags::declare(Flags& flags, const std::function<bool(const SettingSpec&)>& is_wanted) {
  values.for_each([&](auto& value, const SettingSpec& spec) {
    if (!spec.has_flag() || !is_wanted(spec)) return;
    add_setting(flags, spec, value);
    flags.when_given(spec.flag(), [this, name = spec.name] { given.insert(name); });
    flags.when_typed(spec.flag(), [this, name = spec.name] { typed.insert(name); });
  });
}

TrainSettings SettingFlags::resolve_step(const Preset& preset, at::Device device, int64_t ranks) const {
  TrainSettings settings = values;
  if (!given.contains("batch")) settings.batch = preset.batch;
  if (!given.contains("length")) settings.length = preset.length;
  require(settings.batch >= ranks, "--batch ", settings.batch, " has fewer rows than there are ranks (", ranks,
          "); it counts the rows of all ranks together, and each needs one");
  settings.ranks = ranks;
  const int64_t rows = settings.rows_per_rank();
  const int64_t fitting =
      default_micro_batch(preset.model, rows, settings.length, device.is_cpu() ? 0 : memory_bytes_of(device));
  settings.micro_batch = std::min(given.contains("micro-batch") ? values.micro_batch : fitting, rows);
  return settings;
}

void TrainFlags::declare(Flags& flags) {
  flags.add("--data", data,
            "A folder from `prepare`, a folder or quoted pattern of .bin or .npy shards, or one token file");
  flags.add("--out", out, "The folder to write, or to resume");
  flags.allow_config_file();
  flags.add("--preset", preset, "The model's shape and training settings (default: tiny)");
  flags.add("--from", from, "Start from this model folder, run folder or Hub name, not from scratch");
  flags.add("--trust-tokens", trust_tokens, kTrustTokensHelp);
  settings.declare(flags, [](const SettingSpec& spec) { return spec.name == "steps"; });
  flags.add("--tokens", tokens, "In place of --steps: as many steps as reach this many tokens", {.least = 1});
  settings.declare(flags, [](const SettingSpec& spec) { return spec.name != "steps"; });
  shape.declare(flags);
  runtime.declare(flags);
  flags.add("--json", json, "Print the result as JSON");
  flags.alternatives({"--steps"}, {"--tokens"});
  flags.alternatives({"--from"}, {"--preset"});
  flags.alternatives({"--from"}, ShapeFlags::names());
}

bool TrainFlags::was_begun() const {
  return !out.empty() && (WorkFolder::read_manifest(out, "run") || WorkFolder::read_manifest(out, "study"));
}

RunPlan TrainFlags::plan(const Dataset& dataset, const std::optional<Variant>& variant) const {
  return fit_to_data(unfitted_plan(&dataset, variant), dataset);
}

RunPlan TrainFlags::unfitted_plan(const Dataset* dataset, const std::optional<Variant>& variant) const {
  RunPlan plan;
  plan.placement = apply_on_rank(runtime);
  plan.placement.trainable = true;
  if (from) plan.from = start ? start : std::make_shared<const StartingPoint>(resolve_starting_model(*from, out));
  plan.trusts_tokens = trust_tokens || was_begun();
  plan.typed = settings.typed;
  const Preset defaults = plan.from ? preset_for_stored(*this, plan.from->config) : preset_for_scratch(*this, dataset);
  plan.model = defaults.model;

  if (variant) plan.model.variant = variant_to_train(plan, added_to(defaults.model.variant, *variant));
  validate(plan.model);

  plan.settings = settings.resolve_step(defaults, plan.placement.device, ranks);
  plan.settings.schedule = resolve_schedule(*this, defaults, plan.settings.tokens_per_step());
  plan.warmup_is_default = !settings.given.contains("warmup");
  return plan;
}

}  // namespace depthroute::cli
