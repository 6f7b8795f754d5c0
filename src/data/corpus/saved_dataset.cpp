#include "data/corpus/saved_dataset.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "data/corpus/file_names.h"

namespace depthroute {

std::vector<Path> without_saved_state(std::vector<Path> entries, Tally& tally) {
  const auto found = std::ranges::find(entries, Path("state.json"), &Path::filename);
  if (found == entries.end() || std::ranges::none_of(entries, is_named_as_arrow)) return entries;
  const Path folder = found->parent_path();
  const Path state_file = folder / found->filename();
  const Json state = read_json_file(state_file);
  if (!state.contains("_data_files")) return entries;

  std::set<Path> listed;
  for (const Json& entry : state.at("_data_files")) {
    const Path file = folder / JsonFields(entry, state_file).get<std::string>("filename");
    require(std::ranges::binary_search(entries, file), state_file, " lists ", file.filename(),
            ", which is missing; copy or save the data set again");
    listed.insert(file);
  }
  std::erase_if(entries, [&](const Path& entry) {
    const bool is_stale = is_named_as_arrow(entry) && !is_named_as_bookkeeping(entry) && !listed.contains(entry);
    if (is_stale) tally.add("skipped as not listed in the state.json beside it", entry);
    return is_stale || entry == state_file;
  });
  return entries;
}

}  // namespace depthroute
