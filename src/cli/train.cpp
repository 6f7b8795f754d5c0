#include <iostream>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/plugin_flag.h"
#include "cli/runtime_flags.h"
#include "cli/train_flags.h"
#include "run/run.h"
#include "run/work_folder.h"

namespace depthroute::cli {
namespace {

struct TrainArguments {
  TrainFlags train;
  std::optional<std::string> variant;
};

void run_train(const TrainArguments& arguments) {
  TrainFlags train = arguments.train;
  train.ranks = job().count();
  std::optional<Variant> variant;
  if (arguments.variant) variant = Variant::parse(*arguments.variant);
  // The other ranks may not see the folder.
  const bool is_new = job().is_first() && !train.was_begun();
  if (variant && is_new) variant->require_options_apply();
  const Dataset data = Dataset::open(train.data);
  RunPlan plan = train.plan(data, variant);
  plan.settings.rates.require_fit({plan.model});
  for (const std::string& setting : plan.typed) {
    if (const auto reason = is_new ? why_without_effect(setting, plan) : std::nullopt)
      fail("--", setting, " has no effect: ", *reason);
  }
  // A forgotten --steps must not reopen a finished run, and more steps would take a run out of its study.
  const bool is_in_study = WorkFolder::read_manifest(Path(train.out) / ".." / "..", "study").has_value();
  plan.may_extend = (train.settings.given.contains("steps") || train.tokens) && !is_in_study;
  run_training(plan, data, train.out, "train", job());
  if (!job().is_first()) return;
  const RunSummary summary = summarize_run(plan, train.out);
  std::cout << (train.json ? to_json_line(to_json(summary)) + "\n" : format_summary(summary));
}

std::function<void()> declare_train(Flags& flags) {
  const auto arguments = std::make_shared<TrainArguments>();
  flags.add("--variant", arguments->variant,
            "Such as delta or resformer (default: baseline); with --from, added as `convert` adds it");
  arguments->train.declare(flags);
  allow_plugins(flags);
  flags.require("--data");
  flags.require("--out");
  return [arguments] { run_train(*arguments); };
}

}  // namespace

Command train_command() {
  return {"train", "Train a model, or resume its training",
          "depthroute train --data data --out runs/delta --variant delta --steps 1000", declare_train};
}

}  // namespace depthroute::cli
