#include "data/corpus/tally.h"

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"

namespace depthroute {

void Tally::add(const std::string& cause, const std::string& example) {
  Entry& entry = entries_[cause];
  if (entry.count++ == 0) entry.first = example;
}

void Tally::report() const {
  for (const auto& [cause, entry] : entries_) {
    const std::string others = entry.count > 1 ? concat(" and ", format_count(entry.count - 1), " more") : "";
    notify(concat(entry.first, others, ": ", cause));
  }
}

}  // namespace depthroute
