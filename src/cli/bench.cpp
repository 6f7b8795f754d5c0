#include <iostream>

#include "cli/commands.h"
#include "cli/train_flags.h"
#include "study/step_benchmark.h"

namespace depthroute::cli {
namespace {

struct Arguments {
  std::string preset = "small";
  std::vector<std::string> variants = {"baseline", "delta", "delta-block", "resformer", "svformer"};
  int64_t steps = 2;
  int64_t rounds = 5;
  StepFlags step;
  ShapeFlags shape;
  RuntimeFlags runtime;
  bool profile = false;
  bool json = false;
};

RunPlan make_plan(const Arguments& arguments) {
  Preset preset = find_preset(arguments.preset);
  preset.model = arguments.shape.apply(preset.model);
  validate(preset.model);

  RunPlan plan;
  plan.placement = arguments.runtime.apply();
  plan.placement.trainable = true;
  arguments.step.apply(preset, plan.settings);
  plan.settings.schedule = {.warmup = preset.warmup, .peak = preset.learning_rate, .decay = Decay::constant};
  plan.model = preset.model;
  plan.model.max_positions = plan.settings.length;
  return plan;
}

void run(const Arguments& arguments) {
  const StepBenchmark benchmark{.plan = make_plan(arguments),
                                .contenders = parse_contenders(arguments.variants),
                                .steps = arguments.steps,
                                .rounds = arguments.rounds,
                                .profile = arguments.profile};
  const StepResults results = run_step_benchmark(benchmark);
  std::cout << (arguments.json ? to_json_line(to_json(benchmark, results)) + "\n"
                               : format_measurements(benchmark, results));
}

std::function<void()> declare(Flags& flags) {
  const auto arguments = std::make_shared<Arguments>();
  flags.add("--preset", arguments->preset, "The model's shape, batch and length");
  flags.add("--variants", arguments->variants, "The variants to time beside the baseline");
  flags.add("--steps", arguments->steps, "Steps of each variant in a round", {1, 1e6});
  flags.add("--rounds", arguments->rounds, "Rounds in which the variants take turns", {1, 1e6});
  arguments->step.declare(flags);
  arguments->shape.declare(flags);
  arguments->runtime.declare(flags);
  flags.add("--profile", arguments->profile, "Also time each CPU kernel, beside the machine's peaks");
  flags.add("--json", arguments->json, "Print the result as JSON");
  return [arguments] { run(*arguments); };
}

}  // namespace

Command bench_command() {
  return {"bench", "Measure the speed and memory of training steps",
          "depthroute bench --preset small --variants baseline delta", declare};
}

}  // namespace depthroute::cli
