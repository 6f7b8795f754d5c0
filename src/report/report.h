#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "model/weights.h"

namespace depthroute {

struct ReportRequest {
  Path folder;                              // a run or a study
  std::optional<Path> data = {};            // where its data lies, if not where it did
  std::optional<Path> out = {};             // report.html in the folder by default
  Placement placement = {};                 // of the models that are inspected
  std::optional<std::string> against = {};  // the row to set the others against, if not the study's own
  std::optional<Path> export_to = {};       // a folder for figures and tables
};

// Returns the path of the page, and then those of what it exported.
std::vector<Path> write_report(const ReportRequest& request);

// For work that is finished and saved already: it names the page on stderr, and a failure is only a warning.
void offer_report(const ReportRequest& request);

}  // namespace depthroute
