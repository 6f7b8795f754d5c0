#include "train/settings.h"

#include <algorithm>
#include <type_traits>

namespace depthroute {
namespace {

template <typename Value>
Json stored_form(const Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    return name_of(value);
  } else {
    return value;
  }
}

template <typename Value>
Json stored_form(const std::optional<Value>& value) {
  return value ? stored_form(*value) : Json();
}

// Sorted, since their order changes nothing.
template <typename Item>
Json stored_form(const std::vector<Item>& items) {
  std::vector<std::string> texts(items.size());
  std::ranges::transform(items, texts.begin(), &Item::text);
  std::ranges::sort(texts);
  return texts;
}

}  // namespace

const std::vector<std::string>& names_of(OptimizerKind /*any*/) {
  static const std::vector<std::string> names = {"adamw", "muon"};
  return names;
}

std::string SettingSpec::key() const {
  std::string text = name;
  std::ranges::replace(text, '-', '_');
  return text;
}

std::vector<StoredSetting> stored_settings(TrainSettings train, RuntimeSettings runtime) {
  std::vector<StoredSetting> settings;
  const auto store = [&settings](const auto& value, const SettingSpec& spec) {
    settings.push_back({spec, stored_form(value)});
  };
  train.for_each(store);
  runtime.for_each(store);
  return settings;
}

const std::vector<SettingSpec>& setting_specs() {
  static const std::vector<SettingSpec> specs = [] {
    std::vector<SettingSpec> all;
    for (const StoredSetting& setting : stored_settings({}, {})) all.push_back(setting.spec);
    return all;
  }();
  return specs;
}

}  // namespace depthroute
