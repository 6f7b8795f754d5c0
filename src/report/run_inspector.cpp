#include "report/run_inspector.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/progress.h"
#include "checkpoint/model_folder.h"
#include "data/dataset.h"
#include "inspect/diagnostics.h"
#include "run/checkpoints.h"
#include "run/result.h"
#include "run/run_data.h"
#include "run/work_folder.h"

namespace depthroute {
namespace {

Json stored_diagnostics(const Path& file, int64_t step) {
  if (!std::filesystem::exists(file)) return nullptr;
  const std::string text = read_text_file(file, size_t{1} << 28U);
  if (!Json::accept(text)) return nullptr;
  Json stored = parse_json(text, file.string());
  const bool is_fresh = stored.is_object() && stored["format_version"] == kDiagnosticsVersion && stored["step"] == step;
  return is_fresh ? stored : Json();
}

// Inspecting takes two forward passes for each layer, and a training step costs about three. So this sample costs at
// most a sixth of the training.
InspectionSettings affordable_inspection(const ModelConfig& config, int64_t length, int64_t trained_tokens) {
  constexpr int64_t kFewestRemovals = 12;
  InspectionSettings settings{.length = length};
  settings.max_tokens = std::clamp<int64_t>(trained_tokens / (4 * config.layers), 1, settings.max_tokens);
  // A sample has at least one row, so past that only fewer passes save time.
  settings.removal_stride = std::min(divide_up(length, settings.max_tokens), divide_up(config.layers, kFewestRemovals));
  return settings;
}

}  // namespace

RunInspector::RunInspector(std::optional<Path> data, const Placement& placement)
    : data_(std::move(data)), placement_{.device = placement.device, .dtype = placement.dtype} {}

Json RunInspector::diagnostics_of(const Path& run, int64_t trained_tokens) {
  const std::optional<Json> manifest = WorkFolder::read_manifest(run, "run");
  const std::optional<Checkpoint> latest = latest_checkpoint(run);
  const Path file = run / "diagnostics.json";
  const std::optional<RunResult> result = RunResult::read(run);
  const int64_t last_step = result ? result->metrics.steps : 0;
  Json diagnostics = stored_diagnostics(file, latest ? latest->step : last_step);
  if (!diagnostics.is_null()) return diagnostics;
  if (!manifest || !latest || latest->step < last_step) {
    note(concat("no diagnostics for ", run, ": it holds no model of its last step"));
    return nullptr;
  }

  const JsonFields fields(*manifest, (run / "run.json").string());
  const std::optional<TokenSequence> tokens = find_tokens(fields);
  if (!tokens) return nullptr;
  try {
    require(latest_intact_checkpoint(run).value().step == latest->step, "its last checkpoint is damaged");
    const ModelConfig config = read_model_config(latest->model_folder(), std::nullopt);
    diagnostics =
        inspect_model(load_model(latest->model_folder(), config, placement_), *tokens,
                      affordable_inspection(config, fields.object("settings").get<int64_t>("length"), trained_tokens));
    diagnostics["step"] = latest->step;
    write_json_file(file, diagnostics);
  } catch (const Error& error) {
    note(concat("the diagnostics of ", run, diagnostics.is_null() ? " failed: " : " were not kept: ", error.what()));
  }
  return diagnostics;
}

void RunInspector::note(const std::string& problem) {
  if (std::ranges::count(problems_, problem) > 0) return;
  warn(problem);
  problems_.push_back(problem);
}

std::optional<TokenSequence> RunInspector::find_tokens(const JsonFields& manifest) {
  const JsonFields wanted = inspected_tokens(manifest.object("data"));
  const Path path = data_ ? *data_ : Path(wanted.get<std::string>("path"));
  try {
    if (last_tokens_ && describes_tokens(wanted, *last_tokens_)) return last_tokens_;
    const Dataset data = Dataset::open(path);
    const bool is_held_out = data.held_out && describes_tokens(wanted, *data.held_out);
    require(is_held_out || describes_tokens(wanted, data.train), path, " is not the data that ", manifest.origin(),
            " describes",
            wanted.has("name") ? " as " + wanted.get<std::string>("name") + ", the set that is inspected" : "");
    last_tokens_ = is_held_out ? *data.held_out : data.train;
    return last_tokens_;
  } catch (const Error& error) {
    if (data_) throw;
    note(concat("no diagnostics: ", error.what(), "; say where the data is with `depthroute report --data`"));
    return std::nullopt;
  }
}

}  // namespace depthroute
