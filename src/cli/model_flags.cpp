#include "cli/model_flags.h"

#include "base/error.h"
#include "base/progress.h"
#include "checkpoint/model_folder.h"
#include "run/run_folder.h"

namespace depthroute::cli {

Model ModelSource::load(const Workload& workload) const {
  require_fits_in_memory(config, placement, workload);
  return load_model(folder, config, placement);
}

void ModelSource::check_length(int64_t positions) const {
  if (positions <= config.max_positions) return;
  require_positions(config, positions);
  warn(concat("this reads up to ", positions, " positions, and the model was made for ", config.max_positions,
              "; expect worse predictions past them"));
}

void ModelFlags::declare(Flags& flags) {
  flags.add("MODEL", model, "A Hugging Face model folder or Hub name, or a run folder");
  flags.require("MODEL");
  flags.add("--variant", variant, "Run the weights as this variant (default: the one that the folder names)");
  flags.add("--json", json, "Print JSON");
  runtime.declare(flags);
}

ModelSource ModelFlags::open() const {
  const Placement placement = runtime.apply();
  const Path folder = resolve_model_folder(model);
  const ModelConfig config =
      read_model_config(folder, variant ? std::optional(Variant::parse(*variant)) : std::nullopt);
  return {folder, config, try_tokenizer(folder), placement};
}

}  // namespace depthroute::cli
