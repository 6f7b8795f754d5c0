#include "study/sweep.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/strings.h"

namespace depthroute {
namespace {

constexpr size_t kMostPoints = 256;

}  // namespace

Setting Setting::make(std::string_view name, std::string_view value) {
  Setting setting{std::string(trim(name)), std::string(trim(value))};
  if (setting.name.starts_with("--")) setting.name.erase(0, 2);
  std::ranges::replace(setting.name, '_', '-');
  if (const auto whole = parse_integer(value)) {
    setting.value = std::to_string(*whole);
  } else if (const auto real = parse_real(value)) {
    setting.value = format_shortest(*real);
  }
  return setting;
}

std::optional<std::string> find_setting(const Settings& settings, std::string_view name) {
  const auto found = std::ranges::find(settings, name, &Setting::name);
  return found == settings.end() ? std::nullopt : std::optional(found->value);
}

std::string format_settings(const Settings& settings) {
  std::vector<std::string> words;
  for (const Setting& setting : settings) words.push_back(concat(setting.name, "=", setting.value));
  return join(words, " ");
}

Json settings_json(const Settings& settings) {
  Json json = Json::object();
  for (const auto& [name, value] : settings) {
    if (const auto whole = parse_integer(value)) {
      json[name] = *whole;
    } else if (const auto real = parse_real(value)) {
      json[name] = *real;
    } else {
      json[name] = value;
    }
  }
  return json;
}

Axis Axis::parse(std::string_view text) {
  const size_t equals = text.find('=');
  require(equals != std::string_view::npos, "--sweep takes SETTING=VALUE,VALUE, such as lr=1e-3,3e-3, not '", text,
          "'");
  Axis axis;
  for (const std::string& name : split(text.substr(0, equals), '/')) axis.names.push_back(Setting::make(name, "").name);
  for (const std::string& entry : split(text.substr(equals + 1), ',')) {
    // A mix holds paths.
    const bool is_mix = axis.names.size() == 1 && axis.has("mix");
    const std::vector<std::string> values = is_mix ? std::vector{entry} : split(entry, '/');
    require(values.size() == axis.names.size(), "--sweep ", text, ": '", entry, "' must give one value for each of ",
            join(axis.names, "/"));
    Settings settings;
    for (size_t index = 0; index < values.size(); ++index) {
      require(!trim(values[index]).empty(), "--sweep ", text, " has an empty value; put no space after a comma");
      settings.push_back(Setting::make(axis.names[index], values[index]));
    }
    if (std::ranges::count(axis.values, settings) == 0) axis.values.push_back(std::move(settings));
  }
  return axis;
}

bool Axis::has(std::string_view name) const { return std::ranges::count(names, name) > 0; }

std::vector<Axis> parse_axes(const std::vector<std::string>& texts) {
  if (texts.size() == 1 && texts.front() == "none") return {};
  std::vector<Axis> axes;
  std::set<std::string> seen;
  size_t points = 1;
  for (const std::string& text : texts) {
    const Axis& axis = axes.emplace_back(Axis::parse(text));
    for (const std::string& name : axis.names) require(seen.insert(name).second, "--sweep names ", name, " twice");
    points *= axis.values.size();
    require(points <= kMostPoints, "--sweep makes more than ", kMostPoints, " combinations");
  }
  return axes;
}

std::vector<Settings> sweep_points(const std::vector<Axis>& axes) {
  std::vector<Settings> points(1);
  for (const Axis& axis : axes) {
    std::vector<Settings> longer;
    for (const Settings& point : points) {
      for (const Settings& value : axis.values) {
        Settings& settings = longer.emplace_back(point);
        settings.insert(settings.end(), value.begin(), value.end());
      }
    }
    points = std::move(longer);
  }
  return points;
}

}  // namespace depthroute
