#pragma once

// The flags of the settings that train/settings.h declares.

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "base/strings.h"
#include "cli/flags.h"
#include "train/setting_spec.h"

namespace depthroute::cli {

// `value` is left alone unless the flag is given. `shown_default` ends the help.
template <typename Value, typename Member>
void add_scalar_setting(Flags& flags, const SettingSpec& spec, Member& value, const std::string& shown_default) {
  const std::string help = concat(spec.help, " (default: ", shown_default, ")");
  const auto parsed = std::make_shared<std::optional<std::conditional_t<std::is_enum_v<Value>, std::string, Value>>>();
  if constexpr (std::is_enum_v<Value>) {
    const std::vector<std::string>& names = names_of(Value());
    flags.add(spec.flag(), *parsed, help, names);
    flags.when_given(spec.flag(), [&value, &names, parsed] {
      value = static_cast<Value>(std::ranges::find(names, **parsed) - names.begin());
    });
  } else {
    if constexpr (std::is_arithmetic_v<Value>) {
      flags.add(spec.flag(), *parsed, help, spec.range);
    } else {
      flags.add(spec.flag(), *parsed, help, spec.choices);
    }
    flags.when_given(spec.flag(), [&value, parsed] { value = parsed->value_or(Value()); });
  }
}

template <typename Value>
std::string format_default(const Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    return name_of(value);
  } else if constexpr (std::is_floating_point_v<Value>) {
    return format_shortest(value);
  } else {
    return concat(value);
  }
}

template <typename Value>
void add_setting(Flags& flags, const SettingSpec& spec, Value& value) {
  add_scalar_setting<Value>(flags, spec, value,
                            spec.derived_default.empty() ? format_default(value) : spec.derived_default);
}

template <typename Value>
void add_setting(Flags& flags, const SettingSpec& spec, std::optional<Value>& value) {
  add_scalar_setting<Value>(flags, spec, value, value ? format_default(*value) : spec.derived_default);
}

inline void add_setting(Flags& flags, const SettingSpec& spec, bool& value) {
  flags.add(spec.flag(), value, spec.help);
}

// An item is made from its text by its constructor, or else by its parse().
template <typename Item>
void add_setting(Flags& flags, const SettingSpec& spec, std::vector<Item>& items) {
  const auto words = std::make_shared<std::vector<std::string>>();
  flags.add(spec.flag(), *words, spec.help);
  flags.when_given(spec.flag(), [&items, words] {
    items.clear();
    for (const std::string& word : *words) {
      if constexpr (requires { Item::parse(word); }) {
        items.push_back(Item::parse(word));
      } else {
        items.emplace_back(word);
      }
    }
  });
}

}  // namespace depthroute::cli
