#include "report/report.h"

#include <iostream>

#include "base/printable.h"
#include "cli/commands.h"
#include "cli/plugin_flag.h"
#include "cli/runtime_flags.h"

namespace depthroute::cli {
namespace {

struct ReportFlags {
  std::string folder;
  std::optional<std::string> data;
  std::optional<std::string> out;
  RuntimeFlags runtime;
};

std::function<void()> declare_report(Flags& flags) {
  const auto given = std::make_shared<ReportFlags>();
  flags.add("DIR", given->folder, "The --out folder of train or compare");
  flags.require("DIR");
  flags.add("--out", given->out, "The page to write (default: DIR/report.html)");
  flags.add("--data", given->data, "The data that DIR was trained on, if it has moved; the diagnostics need it");
  allow_plugins(flags);
  given->runtime.declare(flags);
  return [given] {
    std::cout << printable(write_report({given->folder, given->data, given->out, given->runtime.apply()}).string())
              << '\n';
  };
}

}  // namespace

Command report_command() {
  return {"report", "Write one self-contained HTML page about a run or a comparison", "depthroute report study",
          declare_report};
}

}  // namespace depthroute::cli
