#include <iostream>

#include "cli/commands.h"
#include "cli/model_flags.h"
#include "inspect/diagnostics.h"

namespace depthroute::cli {
namespace {

struct InspectFlags {
  ModelFlags model;
  HeldOutFlags held_out;
  InspectionSettings settings;
};

void run_inspect(InspectFlags given) {
  const HeldOutTask task = given.held_out.open(given.model);
  given.settings.length = task.length;
  const Model model = task.source.load({.pass_tokens = std::min(task.length, task.data.tokens.size())});
  const Json diagnostics = inspect_model(model, task.data.tokens, given.settings);
  std::cout << (given.model.json ? to_json_line(diagnostics) + "\n" : format_diagnostics(diagnostics));
}

std::function<void()> declare_inspect(Flags& flags) {
  const auto given = std::make_shared<InspectFlags>();
  given->held_out.declare(flags);
  flags.add("--max-tokens", given->settings.max_tokens,
            "Use at most this many tokens, but one row at least, spread over the data; 0 for all", {.least = 0});
  flags.add("--removal", given->settings.removal,
            "Measure the loss without the last layers' attention or MLP, in two more passes for each layer");
  given->model.declare(flags);
  return [given] { run_inspect(*given); };
}

}  // namespace

Command inspect_command() {
  return {"inspect", "Measure what a model's layers read, attend to and hold",
          "depthroute inspect runs/delta --data data", declare_inspect};
}

}  // namespace depthroute::cli
