#include "cli/data_flags.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/own_name.h"
#include "base/progress.h"
#include "run/run_data.h"

namespace depthroute::cli {
namespace {

bool lists_set(const auto& sets, const MixEntry& set) {
  return std::ranges::any_of(sets, [&set](const MixEntry& other) { return is_same_set(set.path, other.path); });
}

}  // namespace

std::optional<Dataset> open_data(const TrainFlags& flags) {
  if (flags.mix.empty()) return flags.data.empty() ? std::nullopt : std::optional(Dataset::open(flags.data));
  require(flags.data.empty(), "give --data or --mix, not both");
  Mix mix = Mix::open(parse_mix(flags.mix));
  mix.require_one_tokenizer(flags.trust_tokens || flags.was_begun());
  if (!flags.out.empty()) keep_stored_names(mix, flags.out);
  notify(concat("mix: ", mix.format()));
  return mix.joined();
}

std::optional<Dataset> open_data(TrainFlags flags, const Design& design) {
  if (!flags.mix.empty() || !flags.data.empty()) return open_data(flags);
  std::vector<MixEntry> swept;
  for (const Settings& point : sweep_points(design.axes)) {
    const std::optional<std::string> value = find_setting(point, "mix");
    for (const MixEntry& set : value ? parse_mix({*value}) : std::vector<MixEntry>()) {
      if (!lists_set(swept, set)) swept.push_back(set);
    }
  }
  for (const MixEntry& set : swept) flags.mix.push_back(concat(set.path, "=1"));
  return open_data(flags);
}

RowMixes::RowMixes(const TrainFlags& flags, const Dataset& data)
    : own_(data.mix ? *data.mix : Mix{{{{flags.data}, own_name(flags.data), data}}}),
      opened_(own_),
      is_trusted_(flags.trust_tokens) {}

std::shared_ptr<const Mix> RowMixes::open(const std::vector<std::string>& words) {
  std::vector<MixEntry> entries = parse_mix(words);
  for (MixEntry& entry : entries) {
    const auto named = std::ranges::find(own_.sets, entry.path.string(), &MixedSet::name);
    if (named != own_.sets.end()) entry.path = named->path;
  }
  auto mix = std::make_shared<const Mix>(Mix::open(entries, opened_.sets));
  for (const MixedSet& set : mix->sets) {
    if (lists_set(opened_.sets, set)) continue;
    opened_.sets.push_back(set);
    opened_.require_one_tokenizer(is_trusted_);
  }
  // Weighed by its own shares, a row would win by favouring an easy set.
  if (!std::exchange(has_told_, true)) {
    notify(concat("whatever mix a row trains on, its held-out loss is that of ", own_.validated().format()));
  }
  return mix;
}

}  // namespace depthroute::cli
