#include "report/report.h"

#include <exception>
#include <system_error>

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"
#include "report/content.h"
#include "report/export.h"
#include "report/home_folder.h"
#include "report/page.h"
#include "run/work_folder.h"
#include "study/stored_results.h"

namespace depthroute {

std::vector<Path> write_report(const ReportRequest& request) {
  const Path& folder = request.folder;
  const std::optional<Json> study = WorkFolder::read_manifest(folder, "study");
  const std::optional<Json> run = WorkFolder::read_manifest(folder, "run");
  require(study || run, folder, " is not a folder that `train` or `compare` wrote: it has no run.json or study.json");
  // What can fail quickly comes before the models are inspected.
  require(study || !request.against, "--against needs a study, and ", folder, " is one run");
  const Json results = study ? load_results(folder, request.against) : Json();
  std::error_code absent;
  require(!request.export_to ||
              (!request.export_to->empty() && (!std::filesystem::exists(*request.export_to, absent) ||
                                               std::filesystem::is_directory(*request.export_to, absent))),
          "--export must name a folder");
  const std::string chart_library = load_chart_library();
  const Path out = request.out.value_or(folder / "report.html");
  require(out.extension() == ".html" || out.extension() == ".htm", "--out ", out,
          " must name a file that ends in .html");
  {
    const AtomicFile writable(out);
  }

  RunInspector inspector(request.data, request.placement);
  Json content = study ? study_content(folder, *study, results, inspector) : run_content(folder, *run, inspector);
  content["title"] = Path(without_home(std::filesystem::canonical(folder).string())).filename().string();
  content["problems"] = inspector.problems();
  content = Json::parse(without_home(to_json_line(content)));
  std::vector<Path> paths = request.export_to ? export_content(content, *request.export_to) : std::vector<Path>();
  write_file_atomically(out, render_page(content, chart_library));
  paths.insert(paths.begin(), out);
  return paths;
}

void offer_report(const ReportRequest& request) {
  try {
    notify(concat("report: ", write_report(request).front()));
  } catch (const std::exception& error) {
    warn(concat("the results are saved, but there is no new report: ", split(error.what(), '\n').front(),
                "; `depthroute report` tries again"));
  }
}

}  // namespace depthroute
