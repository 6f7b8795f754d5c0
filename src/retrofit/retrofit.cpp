#include "retrofit/retrofit.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "model/plugin/pathways.h"
#include "model/plugin/registry.h"
#include "model/stream/pathway.h"

namespace depthroute {
namespace {

using Choice = std::optional<PathwayChoice>;
using Sort = Choice Variant::*;

constexpr std::array<Sort, 2> kSorts = {&Variant::stream, &Variant::attention};

Variant alone(Sort sort, Choice choice) {
  Variant variant;
  variant.*sort = std::move(choice);
  return variant;
}

bool is_same(Sort sort, const Choice& one, const Choice& other) {
  return alone(sort, one).full_name() == alone(sort, other).full_name();
}

std::string quoted_name(Sort sort, const Choice& choice) { return concat("'", alone(sort, choice).short_name(), "'"); }

// A model's config and tensors, asked about one pathway at a time.
struct StoredModel {
  std::vector<TensorSpec> table_of(const Variant& variant) const {
    ModelConfig changed = config;
    changed.variant = variant;
    validate(changed);
    return tensor_table(changed);
  }

  std::vector<TensorSpec> added_by(Sort sort, const Choice& choice) const {
    std::vector<TensorSpec> specs = table_of(alone(sort, choice));
    // A pathway may need fewer tensors beside the one of the other sort.
    Variant paired = wanted;
    paired.*sort = choice;
    const std::vector<TensorSpec> used = table_of(paired);
    std::erase_if(specs, [&used](const TensorSpec& spec) {
      return spec.role != TensorRole::pathway || std::ranges::find(used, spec.name, &TensorSpec::name) == used.end();
    });
    return specs;
  }

  bool holds(const TensorSpec& spec) const {
    const auto found = tensors.find(spec.name);
    return found != tensors.end() && found->second.sizes() == at::IntArrayRef(spec.shape);
  }

  bool holds_all(const std::vector<TensorSpec>& specs) const {
    return std::ranges::all_of(specs, [this](const TensorSpec& spec) { return holds(spec); });
  }

  // Whether the tensors show a pathway that the config does not name: they have what it adds, or lack what it removes.
  bool reveals(Sort sort, const PathwayChoice& choice) const {
    if (config.variant.*sort) return false;
    const std::vector<TensorSpec> added = added_by(sort, choice);
    return added.empty() ? holds_all(table_of(alone(sort, choice))) && !holds_all(table_of({})) : holds_all(added);
  }

  // Another pathway may use the same name for another purpose.
  bool can_lend(Sort sort, const PathwayChoice& choice, const TensorSpec& spec) const {
    const Choice& own = config.variant.*sort;
    return holds(spec) && (!own || own->definition == choice.definition);
  }

  ModelConfig config;
  StoredTensors tensors;
  Variant wanted;
};

void copy_from_backbone(const StoredModel& stored, const Parameter& added) {
  const std::vector<float>& factors = added.spec.retrofit_factors;
  const at::Tensor pieces = added.value.view({std::max<int64_t>(1, std::ssize(factors)), -1});
  if (!stored.holds({added.spec.retrofit_copies, {pieces.size(1)}, TensorRole::backbone})) return;
  const at::Tensor& source = stored.tensors.at(added.spec.retrofit_copies);
  if (factors.empty()) pieces.copy_(source);
  for (int64_t i = 0; i < std::ssize(factors); ++i) pieces[i].add_(source.to(at::kFloat), factors[i]);
}

// Why adding a pathway to a model without one of its sort changes the logits.
std::string advise(const StoredModel& stored, Sort sort, const PathwayChoice& choice) {
  if (is_plugin(choice)) return concat(quoted_name(sort, choice), " does not start by passing its inputs on");
  // A form without tensors would keep the logits only by being the baseline for good.
  const Choice nearest = nearest_unchanging(choice);
  std::string advice = nearest && !stored.added_by(sort, nearest).empty()
                           ? concat(quoted_name(sort, nearest), " would keep them")
                           : concat("no start of ", quoted_name(sort, choice), " keeps them");
  if (stored.added_by(sort, choice).empty()) {
    advice += concat(" (if the model was trained as ", quoted_name(sort, choice), ", they are the right ones)");
  }
  return advice;
}

// Fills in the pathway of one sort, and returns why it changes the logits, if it does.
std::optional<std::string> plan_pathway(const StoredModel& stored, Sort sort, const Choice& asked, Retrofit& retrofit) {
  Choice& before = retrofit.before.*sort;
  Choice& after = retrofit.after.*sort;
  before = asked && stored.reveals(sort, *asked) ? asked : stored.config.variant.*sort;
  after = asked && !is_same(sort, asked, before) ? with_retrofit_options(*asked) : asked;
  if (is_same(sort, before, after)) return std::nullopt;
  if (before) return concat("the model's ", quoted_name(sort, before), after ? " is replaced" : " is removed");

  for (const TensorSpec& spec : stored.added_by(sort, after)) {
    if (stored.can_lend(sort, *after, spec)) return concat("the model has some of its tensors, such as ", spec.name);
  }
  ModelConfig changed = stored.config;
  changed.variant = alone(sort, after);
  if (changed.traits().layer_norm && make_stream_pathway(changed)->replaces_norms()) {
    return concat(quoted_name(sort, after), " replaces the model's LayerNorms, and has no mean or bias of its own");
  }
  const LogitChange change = is_plugin(*after) ? logit_change_of_plugin(*after, stored.config) : logit_change(*after);
  retrofit.change = std::max(retrofit.change, change);
  return change == LogitChange::expected ? std::optional(advise(stored, sort, *after)) : std::nullopt;
}

}  // namespace

std::string Retrofit::consequence() const {
  if (change == LogitChange::expected) return concat("the logits will change: ", advice);
  return change == LogitChange::none ? "the logits stay the same" : "the logits stay the same, but for the norms' eps";
}

Variant added_to(const Variant& own, Variant asked) {
  if (asked.is_baseline()) return asked;
  for (const Sort sort : kSorts) {
    if (!(asked.*sort)) asked.*sort = own.*sort;
  }
  return asked;
}

Retrofit plan_retrofit(const StoredTensors& tensors, const ModelConfig& config, const Variant& asked) {
  const StoredModel stored{config, tensors, asked};
  Retrofit retrofit;
  std::vector<std::string> reasons;
  for (const Sort sort : kSorts) {
    if (const auto reason = plan_pathway(stored, sort, asked.*sort, retrofit)) reasons.push_back(*reason);
  }
  if (!reasons.empty()) retrofit.change = LogitChange::expected;
  retrofit.advice = join(reasons, "; ");
  return retrofit;
}

StoredTensors retrofitted_tensors(const StoredTensors& tensors, const ModelConfig& config, const Variant& after,
                                  uint64_t seed) {
  StoredModel stored{config, tensors, after};
  for (const Sort sort : kSorts) {
    const Choice& choice = after.*sort;
    // What the model's own pathway lacks is damage, which loading reports.
    if (is_same(sort, choice, config.variant.*sort)) continue;
    for (const TensorSpec& spec : stored.added_by(sort, choice)) {
      if (stored.can_lend(sort, *choice, spec)) continue;
      const Parameter added{with_retrofit_start(*choice, spec), at::empty(spec.shape, at::kFloat)};
      initialize(added, seed, config.init_std);
      copy_from_backbone(stored, added);
      stored.tensors[spec.name] = added.value;
    }
  }
  return std::move(stored.tensors);
}

}  // namespace depthroute
