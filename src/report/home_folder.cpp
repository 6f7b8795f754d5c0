#include "report/home_folder.h"

#include <pwd.h>
#include <unistd.h>

#include <cctype>
#include <cstdlib>
#include <functional>
#include <set>

#include "base/files.h"

namespace depthroute {
namespace {

// Each before any that it starts with.
std::set<std::string, std::greater<>> home_spellings() {
  // NOLINTBEGIN(concurrency-mt-unsafe): nothing else reads or sets them
  const passwd* user = getpwuid(getuid());
  const char* variable = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  std::set<std::string, std::greater<>> spellings;
  for (const char* home : {variable, user != nullptr ? static_cast<const char*>(user->pw_dir) : nullptr}) {
    if (home == nullptr) continue;
    std::error_code absent;
    for (const Path& path :
         {(Path(home) / "").lexically_normal().parent_path(), std::filesystem::canonical(home, absent)}) {
      if (path.is_absolute() && path.has_filename()) spellings.insert(path.string());
    }
  }
  return spellings;
}

}  // namespace

std::string without_home(std::string text) {
  for (const std::string& home : home_spellings()) {
    for (size_t at = text.find(home); at != std::string::npos; at = text.find(home, at + 1)) {
      if (std::isalnum(static_cast<unsigned char>(text[at + home.size()])) == 0) text.replace(at, home.size(), "~");
    }
  }
  return text;
}

}  // namespace depthroute
