#include "cli/held_out_flags.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "infer/limits.h"
#include "run/work_folder.h"

namespace depthroute::cli {
namespace {

int64_t usual_row_length(const Path& model, const ModelConfig& config) {
  constexpr int64_t kLongestByDefault = 1024;
  const std::optional<Json> run = WorkFolder::read_manifest(model, "run");
  if (!run) return std::min(config.max_positions, kLongestByDefault);
  return JsonFields(*run, (model / "run.json").string()).object("settings").get<int64_t>("length");
}

}  // namespace

void HeldOutFlags::declare(Flags& flags) {
  flags.add("--data", data, "A folder of token files, whose held-out split is used, or one token file");
  flags.require("--data");
  flags.add("--length", length,
            "Tokens in a row (default: a run's training length, else the model's positions up to 1024)",
            {1, kLongestRow});
}

HeldOutTask HeldOutFlags::open(const ModelFlags& model) const {
  const ModelSource source = model.open();
  const EvaluationData opened = EvaluationData::open(data);
  if (source.tokenizer && opened.tokenizer) {
    if (const auto difference = opened.tokenizer->difference_from(*source.tokenizer)) {
      fail(data, " was made with another tokenizer than the model's: ", *difference, "; prepare it with --tokenizer ",
           model.model);
    }
  }
  opened.tokens.require_below(source.config.vocab);
  const int64_t row_length = length ? *length : usual_row_length(model.model, source.config);
  source.check_length(row_length);
  return {source, opened, row_length};
}

}  // namespace depthroute::cli
