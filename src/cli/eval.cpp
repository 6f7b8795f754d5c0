#include <cmath>
#include <iostream>

#include "base/error.h"
#include "base/json.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "infer/evaluate.h"
#include "infer/evaluation_report.h"
#include "infer/limits.h"

namespace depthroute::cli {
namespace {

struct EvalFlags {
  ModelFlags model;
  HeldOutFlags held_out;
  int64_t max_tokens = 0;
};

void run_eval(const EvalFlags& given) {
  const auto [source, data, length] = given.held_out.open(given.model);
  const Model model = source.load({.pass_tokens = std::min(length, data.tokens.size())});
  const Evaluation result = evaluate(model, data.tokens, {length, given.max_tokens, /*show_progress=*/true},
                                     data.tokenizer ? data.tokenizer : source.tokenizer);
  require(std::isfinite(result.loss), source.folder, ": ", kNotFinite);
  std::cout << (given.model.json ? to_json_line(evaluation_json(result, length)) + "\n"
                                 : format_evaluation(result, length));
}

std::function<void()> declare_eval(Flags& flags) {
  const auto given = std::make_shared<EvalFlags>();
  given->held_out.declare(flags);
  flags.add("--max-tokens", given->max_tokens,
            "Use at most this many tokens, spread over the data and its domains; 0 for all", {.least = 0});
  given->model.declare(flags);
  return [given] { run_eval(*given); };
}

}  // namespace

Command eval_command() {
  return {"eval", "Measure a model's loss, perplexity and bits per byte", "depthroute eval runs/delta --data data",
          declare_eval};
}

}  // namespace depthroute::cli
