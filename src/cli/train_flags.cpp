#include "cli/train_flags.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/model_folder.h"
#include "cli/rank_flags.h"
#include "infer/limits.h"
#include "ops/device.h"
#include "train/memory.h"
#include "retrofit/retrofit.h"
#include "run/run_folder.h"

namespace depthroute::cli {
namespace {

constexpr double kMostSteps = 1e8;
constexpr double kMostRows = 65'536;
constexpr double kLargestBeta = 0.999999;
// The Delta paper's. A rate that suits a small model from scratch would wreck a trained one.
constexpr double kFineTuningRate = 5e-5;

Preset preset_for_scratch(const TrainFlags& flags, const Dataset* dataset) {
  Preset preset = find_preset(flags.preset.value_or("tiny"));
  if (dataset != nullptr && dataset->tokenizer) preset.model.vocab = dataset->tokenizer->size();
  preset.model = flags.shape.apply(preset.model);
  return preset;
}

Preset preset_for_stored(const TrainFlags& flags, const Path& folder) {
  const std::optional<std::string> misplaced = flags.preset ? "--preset" : flags.shape.first_given();
  if (misplaced) fail(*misplaced, " does not go with --from, whose model has its own shape");
  return defaults_for_stored(read_model_config(folder, std::nullopt));
}

Schedule resolve_schedule(const TrainFlags& flags, const Preset& preset, int64_t tokens_per_step) {
  require(!flags.steps || !flags.tokens, "give --steps or --tokens, not both");
  Schedule schedule = flags.settings.schedule;
  schedule.steps = flags.tokens ? ((*flags.tokens - 1) / tokens_per_step) + 1 : flags.steps.value_or(preset.steps);
  require(static_cast<double>(schedule.steps) <= kMostSteps, "--tokens makes ", schedule.steps, " steps, and at most ",
          static_cast<int64_t>(kMostSteps), " are allowed");
  schedule.warmup = flags.warmup.value_or(preset.warmup * std::min(schedule.steps, preset.steps) / preset.steps);
  schedule.peak = flags.learning_rate.value_or(preset.learning_rate);
  schedule.decay = parse_decay(flags.schedule);
  return schedule;
}

}  // namespace

Preset defaults_for_stored(const ModelConfig& model) {
  Preset preset = find_preset("tiny");
  preset.model = model;
  preset.length = std::min(preset.length, model.max_positions);
  preset.learning_rate = kFineTuningRate;
  return preset;
}

void StepFlags::declare(Flags& flags) {
  flags.add("--batch", batch, "Rows in one optimizer step, over all ranks (default: the preset's)", {1, kMostRows});
  flags.add("--length", length, "Tokens in a row (default: the preset's)", {1, kLongestRow});
  flags.add("--micro-batch", micro_batch,
            "Rows in one pass; gradients accumulate (default: as fit in 2 GB or a fifth of a GPU)", {1, kMostRows});
  flags.add("--recompute", recompute, "Recompute activations in the backward pass, to save memory");
}

void StepFlags::apply(const Preset& preset, TrainSettings& settings, at::Device device, int64_t ranks) const {
  settings.batch = batch.value_or(preset.batch);
  settings.length = length.value_or(preset.length);
  require(settings.batch >= ranks, "--batch ", settings.batch, " has fewer rows than there are ranks (", ranks,
          "); it counts the rows of all ranks together, and each needs one");
  settings.ranks = ranks;
  const int64_t rows = settings.rows_per_rank();
  const int64_t fitting =
      default_micro_batch(preset.model, rows, settings.length, device.is_cpu() ? 0 : memory_bytes_of(device));
  settings.micro_batch = std::min(micro_batch.value_or(fitting), rows);
  settings.recompute = recompute;
}

void TrainFlags::declare(Flags& flags) {
  flags.add("--data", data, "A folder from `prepare`, a folder of llm.c shards, or one token file");
  flags.add("--out", out, "The folder to write, or to resume");
  flags.allow_config_file();
  flags.add("--preset", preset, "The model's shape and training settings (default: tiny)");
  flags.add("--from", from, "Start from this model folder, run folder or Hub name, not from scratch");
  flags.add("--steps", steps, "Optimizer steps (default: the preset's)", {1, kMostSteps});
  flags.add("--tokens", tokens, "In place of --steps: as many steps as reach this many tokens", {.least = 1});
  step.declare(flags);
  flags.add("--lr", learning_rate, "Peak learning rate (default: the preset's; 5e-5 with --from)", {.least = 0});
  flags.add("--pathway-lr", settings.rates.pathway_peak,
            "Peak rate of the tensors that the variant adds (default: --lr)", {.least = 0});
  flags.add("--lr-scale", rate_scales, "PATTERN=FACTOR: multiply the rate of some tensors, as in layers.0=2");
  flags.add("--freeze", frozen, "Tensors not to train, such as backbone, embed_tokens or layers.0-3.mlp");
  flags.add("--warmup", warmup, "Steps of warm-up (default: the preset's, less in a shorter run)", {0, kMostSteps});
  flags.add("--schedule", schedule, "How the rate decays after the warm-up", decay_names());
  flags.add("--final-lr-ratio", settings.schedule.final_ratio, "The last step's share of the peak rate", {0, 1});
  flags.add("--weight-decay", settings.optimizer.weight_decay, "On the backbone's matrices", {.least = 0});
  flags.add("--clip", settings.optimizer.clip, "Largest gradient norm; 0 for no limit", {.least = 0});
  flags.add("--beta1", settings.optimizer.beta1, "AdamW's decay of the first moment", {0, kLargestBeta});
  flags.add("--beta2", settings.optimizer.beta2, "AdamW's decay of the second moment", {0, kLargestBeta});
  flags.add("--adam-eps", settings.optimizer.epsilon, "AdamW's epsilon", {1e-30, 1});
  flags.add("--seed", settings.seed, "Decides the starting weights and the order of the rows", {0, 1e15});
  flags.add("--shuffle", settings.shuffle, "a new order of the rows in each epoch");
  flags.add("--eval-every", eval_every,
            "Validate after so many steps and at the end; 0 for never (default: 500; less in a short comparison)",
            {.least = 0});
  flags.add("--eval-tokens", settings.eval_tokens, "Held-out tokens to validate on; 0 for all", {.least = 0});
  flags.add("--save-every", settings.save_every, "Save after so many steps; 0 for only at the end", {.least = 0});
  shape.declare(flags);
  runtime.declare(flags);
  flags.add("--json", json, "Print the result as JSON");
  flags.alternatives({"--steps"}, {"--tokens"});
  flags.alternatives({"--from"}, {"--preset"});
  flags.alternatives({"--from"}, ShapeFlags::names());
}

RunPlan TrainFlags::plan(const Dataset& dataset, const std::optional<Variant>& variant) const {
  return fit_to_data(unfitted_plan(&dataset, variant), dataset);
}

RunPlan TrainFlags::unfitted_plan(const Dataset* dataset, const std::optional<Variant>& variant) const {
  RunPlan plan;
  plan.placement = apply_on_rank(runtime);
  const bool names_a_gpu = runtime.device.value_or("").find(':') != std::string::npos;
  require(!names_a_gpu || plan.placement.device.is_cpu() || ranks == 1 || job().seat().local_count == 1,
          "each rank needs a GPU of its own; give --device cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES");
  plan.placement.trainable = true;
  if (from) plan.from = resolve_starting_model(*from, out);
  const Preset defaults = plan.from ? preset_for_stored(*this, *plan.from) : preset_for_scratch(*this, dataset);
  plan.model = defaults.model;
  plan.from_variant = defaults.model.variant;
  if (variant) plan.model.variant = variant_to_train(plan, added_to(plan.from_variant, *variant));
  validate(plan.model);

  plan.settings = settings;
  plan.settings.eval_every = eval_every.value_or(settings.eval_every);
  for (const std::string& scale : rate_scales) plan.settings.rates.scales.push_back(RateScale::parse(scale));
  for (const std::string& pattern : frozen) plan.settings.rates.frozen.emplace_back(pattern);
  step.apply(defaults, plan.settings, plan.placement.device, ranks);
  plan.settings.schedule = resolve_schedule(*this, defaults, plan.settings.tokens_per_step());
  plan.warmup_is_default = !warmup;
  return plan;
}

}  // namespace depthroute::cli
