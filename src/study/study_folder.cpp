#include "study/study_folder.h"

#include "base/error.h"
#include "base/progress.h"
#include "run/manifest.h"
#include "run/run_data.h"

namespace depthroute {
namespace {

// What the baseline's runs at a point have in common.
Json describe_point(const PlannedPoint& point, const Dataset& data) {
  const PlannedRow& baseline = point.rows.front();
  Json description = describe_run(baseline.plan, data);
  description["settings"].erase("variant");
  description["settings"].erase("seed");
  if (baseline.seconds) description["settings"]["seconds"] = *baseline.seconds;
  return description;
}

}  // namespace

StudyFolder::StudyFolder(const Path& path, bool is_sweep) : path_(path), is_sweep_(is_sweep), work_(path, "study") {
  const std::optional<Json>& stored = work_.stored_manifest();
  require(!stored || stored->contains("sweep") == is_sweep, "--out ", path, " was begun ",
          is_sweep ? "without" : "with", " a --sweep over flags; restore that, or name a new folder");
}

StepTimes StudyFolder::stored_times() const {
  const Json::json_pointer place("/runtime/step_seconds");
  const std::optional<Json>& stored = work_.stored_manifest();
  return stored && stored->contains(place) ? StepTimes(stored->at(place)) : StepTimes();
}

void StudyFolder::begin(const std::vector<PlannedPoint>& points, const Dataset& data, const StepTimes& times) {
  std::vector<Json> descriptions;
  std::string changes;
  for (const PlannedPoint& point : points) {
    const Json& description = descriptions.emplace_back(describe_point(point, data));
    const Path folder = is_sweep_ ? path_ / point.folder() : path_;
    const std::optional<Json> stored = WorkFolder::read_manifest(folder, "study");
    if (!stored) continue;
    require_same_work(*stored, description, folder);
    if (changes.empty()) changes = runtime_changes(*stored, description);
  }
  if (!changes.empty()) {
    warn(concat(path_, " last ran under other runtime settings: ", changes,
                ". Losses still compare, but speed and memory only between runs with the same settings"));
  }

  Json whole = descriptions.front();
  // The study's own, since a point may have another mix.
  whole["data"] = describe_data(data);
  // A sweep's new points have no manifests of their own yet, and must have the inputs of the old.
  if (const std::optional<Json>& stored = work_.stored_manifest(); stored && is_sweep_) {
    Json begun = whole;
    begun.erase("from");
    for (const char* key : {"data", "from"}) {
      if (stored->contains(key)) begun[key] = stored->at(key);
    }
    require_same_work(begun, whole, path_);
  }
  if (is_sweep_) {
    for (const char* key : {"settings", "runtime", "backbone"}) whole.erase(key);
    for (const Setting& setting : points.front().settings) whole["sweep"].push_back(setting.name);
  }
  if (!times.stored().empty()) whole["runtime"]["step_seconds"] = times.stored();
  work_.write_manifest(whole);
  for (size_t index = 0; is_sweep_ && index < points.size(); ++index) {
    WorkFolder(path_ / points[index].folder(), "study").write_manifest(descriptions[index]);
  }
}

}  // namespace depthroute
