#include "run/run_data.h"

#include <algorithm>
#include <numbers>
#include <string>

#include "base/error.h"
#include "data/mix_order.h"
#include "run/checksums.h"
#include "run/work_folder.h"

namespace depthroute {
namespace {

Json describe_tokens(const TokenSequence& tokens) {
  return {{"path", tokens.name().string()},
          {"tokens", tokens.size()},
          {"fingerprint", format_fingerprint(tokens.fingerprint())}};
}

Json describe_set(const MixedSet& set, const TokenSequence& tokens) {
  Json entry = {{"name", set.name}, {"share", set.share()}};
  entry.update(describe_tokens(tokens));
  return entry;
}

// The sets of one split, as the manifest in `folder` lists them. None if it has no mix.
Json stored_sets(const Path& folder, const std::string& split) {
  const Json::json_pointer place("/data/" + split + "/mix");
  for (const char* kind : {"run", "study"}) {
    const std::optional<Json> manifest = WorkFolder::read_manifest(folder, kind);
    if (manifest && manifest->contains(place) && manifest->at(place).is_array()) return manifest->at(place);
  }
  return Json::array();
}

}  // namespace

Mix mix_of(const Dataset& data) { return data.mix ? *data.mix : Mix{{{{.path = data.train.name()}, "", data}}}; }

Mix mix_of(const RunPlan& plan, const Dataset& data) { return plan.own_mix ? *plan.own_mix : mix_of(data); }

std::vector<std::pair<MixedSet, double>> count_epochs(const RunPlan& plan, const Dataset& data) {
  const TrainSettings& settings = plan.settings;
  const Mix mix = mix_of(plan, data).trained();
  const MixOrder order(mix, settings.length, std::nullopt);
  std::vector<std::pair<MixedSet, double>> epochs;
  epochs.reserve(mix.sets.size());
  for (size_t set = 0; set < mix.sets.size(); ++set) {
    epochs.emplace_back(mix.sets[set], order.epochs(set, settings.schedule.steps * settings.batch));
  }
  return epochs;
}

Evaluation evaluate_held_out(const Model& model, const Dataset& data, EvaluationSettings settings,
                             const std::optional<Tokenizer>& tokenizer) {
  if (!data.mix) return evaluate(model, data.held_out.value(), settings, tokenizer);
  const Mix mix = data.mix->validated();
  if (settings.max_tokens > 0) settings.max_tokens = std::max<int64_t>(1, settings.max_tokens / std::ssize(mix.sets));
  Evaluation whole;
  double bytes_per_token = 0;
  for (const MixedSet& set : mix.sets) {
    const Evaluation own = evaluate(model, set.data.held_out.value(), settings, tokenizer);
    whole.domains.push_back({static_cast<const Loss&>(own), set.name});
    for (const RowLosses& part : own.parts)
      whole.parts.push_back({set.name, set.share(), part.domain_share, part.losses});
    whole.tokens += own.tokens;
    whole.loss += set.share() * own.loss;
    if (own.bits_per_byte > 0) bytes_per_token += set.share() * own.loss / std::numbers::ln2 / *own.bits_per_byte;
  }
  if (bytes_per_token > 0) whole.bits_per_byte = whole.loss / std::numbers::ln2 / bytes_per_token;
  return whole;
}

Json describe_data(const Dataset& data, const Mix* own_mix) {
  Json description;
  if (const Mix* mix = own_mix != nullptr ? own_mix : data.mix.get()) {
    for (const MixedSet& set : mix->trained().sets) {
      description["train"]["mix"].push_back(describe_set(set, set.data.train));
    }
  } else {
    description["train"] = describe_tokens(data.train);
  }
  if (data.mix) {
    for (const MixedSet& set : data.mix->validated().sets) {
      description["held_out"]["mix"].push_back(describe_set(set, set.data.held_out.value()));
    }
  } else if (data.held_out) {
    description["held_out"] = describe_tokens(*data.held_out);
  }
  return description;
}

bool describes_tokens(const JsonFields& entry, const TokenSequence& tokens) {
  return entry.get<std::string>("fingerprint") == format_fingerprint(tokens.fingerprint());
}

JsonFields inspected_tokens(const JsonFields& data) {
  JsonFields split = data.object(data.has("held_out") ? "held_out" : "train");
  if (!split.has("mix")) return split;
  std::vector<JsonFields> sets;
  for (const Json& set : split.raw("mix")) sets.emplace_back(set, split.origin());
  require(!sets.empty(), split.origin(), ": 'mix' lists no sets");
  return *std::ranges::max_element(sets, {}, [](const JsonFields& set) { return set.get<double>("share"); });
}

// Only the names of held-out splits reach the metrics. If the sets are not the stored ones, the run is refused anyway.
void keep_stored_names(Mix& mix, const Path& folder) {
  const Json stored = stored_sets(folder, "held_out");
  size_t index = 0;
  for (MixedSet& set : mix.sets) {
    if (!set.data.held_out || index == stored.size()) continue;
    const JsonFields entry(stored[index++], concat("the manifest of ", folder));
    if (entry.get<int64_t>("tokens") == set.data.held_out->size()) set.name = entry.get<std::string>("name");
  }
}

bool have_same_mix(const Path& run, const Path& other) {
  const auto shares = [](const Path& folder) {
    std::vector<std::pair<std::string, double>> found;
    for (const Json& set : stored_sets(folder, "train")) {
      const JsonFields entry(set, (folder / "run.json").string());
      found.emplace_back(entry.get<std::string>("fingerprint"), entry.get<double>("share"));
    }
    return found;
  };
  return shares(run) == shares(other);
}

}  // namespace depthroute
