#include "report/export.h"

#include <string>
#include <system_error>
#include <utility>

#include "base/file_error.h"
#include "base/python_script.h"

namespace depthroute {

std::vector<Path> export_content(const Json& content, const Path& folder) {
  PythonScript script("export", "--export");
  script.send(content);
  std::vector<std::pair<std::string, std::string>> files;
  for (std::string name, bytes; script.receive(name) && script.receive(bytes);) files.emplace_back(name, bytes);

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail_to("create", folder, error);
  std::vector<Path> paths;
  for (const auto& [name, bytes] : files) write_file_atomically(paths.emplace_back(folder / name), bytes);
  return paths;
}

}  // namespace depthroute
