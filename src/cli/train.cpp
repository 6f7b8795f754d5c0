#include <iostream>

#include "cli/commands.h"
#include "cli/runtime_flags.h"
#include "cli/train_flags.h"
#include "run/run.h"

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
  const Dataset data = Dataset::open(train.data);
  const RunPlan plan = train.plan(data, variant);
  plan.settings.rates.require_fit({plan.model});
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
