#include "run/manifest.h"

#include <algorithm>
#include <array>
#include <iomanip>
#include <map>

#include "base/error.h"
#include "base/random.h"
#include "base/strings.h"
#include "checkpoint/model_folder.h"
#include "ops/runtime.h"

namespace depthroute {
namespace {

std::string hexadecimal(uint64_t value) { return concat(std::hex, std::setw(16), std::setfill('0'), value); }

// Samples spread over each file of weights: quick on any size, and training changes nearly every byte.
uint64_t fingerprint_weights(const Path& folder) {
  constexpr size_t kSamples = 1024;
  constexpr size_t kSampleBytes = 1024;
  uint64_t sum = 0;
  for (const Path& entry : list_folder(folder)) {
    if (entry.extension() != ".safetensors") continue;
    const MappedFile file(entry);
    const std::string_view bytes = file.bytes();
    const size_t stride = std::max(kSampleBytes, bytes.size() / kSamples);
    uint64_t hash = bytes.size();
    for (size_t start = 0; start < bytes.size(); start += stride) {
      hash = hash_bytes(bytes.substr(start, kSampleBytes), hash);
    }
    sum += hash;
  }
  return sum;
}

Json describe_tokens(const TokenSequence& tokens) {
  return {
      {"path", tokens.name().string()}, {"tokens", tokens.size()}, {"fingerprint", hexadecimal(tokens.fingerprint())}};
}

// Sorted, since their order changes nothing.
template <typename Item>
Json describe_list(const std::vector<Item>& items) {
  std::vector<std::string> texts(items.size());
  std::ranges::transform(items, texts.begin(), &Item::text);
  std::ranges::sort(texts);
  return texts;
}

// The keys are the flags' names.
Json describe_settings(const RunPlan& plan) {
  const TrainSettings& settings = plan.settings;
  return {{"variant", plan.model.variant.full_name()},
          {"seed", settings.seed},
          {"steps", settings.schedule.steps},
          {"batch", settings.batch},
          {"length", settings.length},
          {"lr", settings.schedule.peak},
          {"pathway_lr", settings.rates.pathway_peak ? Json(*settings.rates.pathway_peak) : Json()},
          {"lr_scale", describe_list(settings.rates.scales)},
          {"freeze", describe_list(settings.rates.frozen)},
          {"warmup", settings.schedule.warmup},
          {"schedule", decay_name(settings.schedule.decay)},
          {"final_lr_ratio", settings.schedule.final_ratio},
          {"beta1", settings.optimizer.beta1},
          {"beta2", settings.optimizer.beta2},
          {"adam_eps", settings.optimizer.epsilon},
          {"weight_decay", settings.optimizer.weight_decay},
          {"clip", settings.optimizer.clip},
          {"shuffle", settings.shuffle},
          {"eval_tokens", settings.eval_tokens},
          {"dtype", ops::dtype_name(plan.placement.dtype)}};
}

Json describe_runtime(const RunPlan& plan) {
  return {{"device", plan.placement.device.str()},
          {"ranks", plan.settings.ranks},
          {"threads", ops::threads()},
          {"kernels", ops::kernels() == ops::Kernels::fused ? "fused" : "plain"},
          {"instruction_set", ops::instruction_set()},
          {"micro_batch", plan.settings.micro_batch},
          {"recompute", plan.settings.recompute},
          {"eval_every", plan.settings.eval_every},
          {"save_every", plan.settings.save_every}};
}

// "/settings/weight_decay" gives "--weight-decay", and "/data/train/tokens" gives "data.train.tokens".
std::string label_of(const std::string& pointer) {
  constexpr std::string_view kSettings = "/settings/";
  const bool is_flag = pointer.starts_with(kSettings);
  std::string label = is_flag ? "--" + pointer.substr(kSettings.size()) : pointer.substr(1);
  std::ranges::replace(label, is_flag ? '_' : '/', is_flag ? '-' : '.');
  return label;
}

// Files may move, and the runtime may change.
std::map<std::string, Json> binding_values(Json description) {
  // A flag's list differs as a whole.
  for (Json& value : description["settings"]) {
    if (value.is_array() && !value.empty()) value = to_json_line(value);
  }
  std::map<std::string, Json> values;
  const Json flat = description.flatten();
  for (const auto& [pointer, value] : flat.items()) {
    if (value.is_null() || pointer.starts_with("/runtime/") || pointer.ends_with("/path")) continue;
    values.emplace(label_of(pointer), value);
  }
  return values;
}

std::string format_value(const Json& value) {
  if (value.is_null()) return "none";
  return value.is_string() ? value.get<std::string>() : to_json_line(value);
}

// "--lr was 0.1, now 0.2; …", with the given words before the two values.
std::string list_differences(const Json& one, const Json& other, const char* before_one, const char* before_other) {
  std::map<std::string, Json> ones = binding_values(one);
  std::map<std::string, Json> others = binding_values(other);
  for (const auto& entry : others) ones.try_emplace(entry.first);
  std::vector<std::string> differences;
  for (const auto& [label, value] : ones) {
    if (value == others[label]) continue;
    differences.push_back(concat(label, before_one, format_value(value), before_other, format_value(others[label])));
  }
  return join(differences, "; ");
}

// The runtime's keys that change a step's speed or memory, and how the user sets each.
struct RuntimeSetting {
  const char* key;
  const char* label;
  const char* if_absent = "none";
};

constexpr std::array<RuntimeSetting, 7> kTimedSettings{{
    {"device", "--device"},
    {"ranks", "the number of ranks", "1"},
    {"threads", "--threads"},
    {"kernels", "--kernels"},
    {"instruction_set", "the instruction set"},
    {"micro_batch", "--micro-batch"},
    {"recompute", "--recompute"},
}};

std::string runtime_value(const Json& description, const RuntimeSetting& setting) {
  const bool is_present = description.contains("runtime") && description.at("runtime").contains(setting.key);
  const std::string value = is_present ? format_value(description.at("runtime").at(setting.key)) : setting.if_absent;
  // cuda:0 and cuda:1 count as one, since the runs of a study go to whichever is free.
  return value.substr(0, value.find(':'));
}

}  // namespace

Json describe_run(const RunPlan& plan, const Dataset& data) {
  ModelConfig backbone = plan.model;
  backbone.variant = {};
  Json description = {{"settings", describe_settings(plan)},
                      {"runtime", describe_runtime(plan)},
                      {"backbone", config_to_json(backbone)},
                      {"data", {{"train", describe_tokens(data.train)}}}};
  if (data.held_out) description["data"]["held_out"] = describe_tokens(*data.held_out);
  if (plan.from) {
    description["from"] = {{"path", plan.from->string()},
                           {"fingerprint", hexadecimal(fingerprint_weights(*plan.from))}};
  }
  return description;
}

bool describes_tokens(const JsonFields& entry, const TokenSequence& tokens) {
  return entry.get<std::string>("fingerprint") == hexadecimal(tokens.fingerprint());
}

void require_same_work(const Json& stored, const Json& wanted, const Path& folder) {
  const std::string differences = list_differences(stored, wanted, " was ", ", now ");
  require(differences.empty(), "--out ", folder, " was begun with other settings or data: ", differences,
          ". Restore them, or name a new folder");
}

void require_ranks_agree(const std::vector<Json>& descriptions, Ranks& ranks) {
  Json own = descriptions;
  for (Json& description : own) {
    const Json runtime = description.at("runtime");
    for (const char* key : {"eval_every", "save_every"}) description["settings"][key] = runtime.at(key);
    description["settings"]["device"] = runtime_value(description, {"device", ""});
    description["runs"] = descriptions.size();
  }
  const Json first = ranks.share(own);
  require(first.is_array(), "rank 0 was given another command");
  for (size_t index = 0; index < own.size(); ++index) {
    const std::string differences = list_differences(own[index], first.at(index), " is ", ", but on rank 0 ");
    require(differences.empty(), "the ranks disagree on settings or data: ", differences);
  }
  // None may begin before all have looked.
  ranks.meet();
}

std::string runtime_changes(const Json& stored, const Json& wanted) {
  std::vector<std::string> changes;
  for (const RuntimeSetting& setting : kTimedSettings) {
    const std::string before = runtime_value(stored, setting);
    const std::string now = runtime_value(wanted, setting);
    if (before != now) changes.push_back(concat(setting.label, " was ", before, ", now ", now));
  }
  return join(changes, "; ");
}

void mark_runtime_mixed(Json& description) { description["runtime"]["mixed"] = true; }

std::optional<std::string> runtime_signature(const Json& description) {
  if (runtime_value(description, {"mixed", ""}) == "true") return std::nullopt;
  std::string signature;
  for (const RuntimeSetting& setting : kTimedSettings) signature += runtime_value(description, setting) + " ";
  return signature;
}

}  // namespace depthroute
