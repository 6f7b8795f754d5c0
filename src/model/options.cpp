#include "model/options.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "base/error.h"
#include "base/strings.h"

namespace depthroute {
namespace {

std::string one_of(const OptionSpec& spec, std::string_view value, const std::vector<std::string>& choices) {
  if (std::ranges::find(choices, value) == choices.end()) {
    fail("option '", spec.name, "' cannot be '", value, "'; ", suggest(value, choices),
         " (choices: ", join(choices, ", "), ")");
  }
  return std::string(value);
}

// One spelling for each value, so that equal variants have equal names.
std::string canonical(const OptionSpec& spec, std::string_view value) {
  switch (spec.kind) {
    case OptionKind::boolean:
      return one_of(spec, value, {"true", "false"});
    case OptionKind::choice:
      return one_of(spec, value, spec.choices);
    case OptionKind::integer:
      if (const auto number = parse_integer(value)) return std::to_string(*number);
      fail("option '", spec.name, "' must be a whole number, not '", value, "'");
    case OptionKind::real:
      if (const auto number = parse_real(value)) {
        require(std::abs(*number) <= std::numeric_limits<float>::max(), "option '", spec.name,
                "' must fit in float32 (up to 3.4e38), not '", value, "'");
        return format_shortest(*number == 0 ? 0.0 : *number);
      }
      fail("option '", spec.name, "' must be a finite number, not '", value, "'");
    case OptionKind::text:
      break;
  }
  return std::string(value);
}

template <typename Number>
Number checked(const std::optional<Number>& number, std::string_view name) {
  if (!number) throw std::logic_error(concat("option '", name, "' is read as the wrong kind"));
  return *number;
}

}  // namespace

Options::Options(const std::vector<OptionSpec>& specs) : specs_(&specs) {
  for (const OptionSpec& spec : specs) values_.emplace_back(spec.name, canonical(spec, spec.fallback));
}

void Options::set(std::string_view name, std::string_view value) {
  require(!values_.empty(), "unknown option '", name, "': this pathway takes none");
  // A plugin's options are Python's keywords, which have underscores where flags and sweeps have hyphens.
  std::string hyphenated(name);
  std::ranges::replace(hyphenated, '_', '-');
  std::vector<std::string> names;
  for (size_t index = 0; index < values_.size(); ++index) {
    const OptionSpec& spec = (*specs_)[index];
    if (spec.name == name || spec.name == hyphenated) {
      values_[index].second = canonical(spec, value);
      set_names_.push_back(spec.name);
      return;
    }
    names.push_back(spec.name);
  }
  fail("unknown option '", name, "'; ", suggest(name, names), " (options: ", join(names, ", "), ")");
}

std::vector<std::string> Options::assign(std::string_view assignments) {
  std::vector<std::string> names;
  for (const std::string& entry : split(assignments, ',')) {
    const std::string_view assignment = trim(entry);
    const size_t equals = std::min(assignment.find('='), assignment.size());
    const std::string_view name = trim(assignment.substr(0, equals));
    const std::string_view value = trim(assignment.substr(std::min(equals + 1, assignment.size())));
    require(!name.empty() && !value.empty(), "expected option=value, not '", assignment, "'");
    set(name, value);
    require(std::ranges::count(names, set_names_.back()) == 0, "option '", name, "' is given twice");
    names.push_back(set_names_.back());
  }
  return names;
}

bool Options::was_set(std::string_view name) const { return std::ranges::count(set_names_, name) > 0; }

bool Options::boolean(std::string_view name) const { return text(name) == "true"; }

int64_t Options::integer(std::string_view name) const { return checked(parse_integer(text(name)), name); }

int64_t Options::integer_within(std::string_view name, int64_t least, int64_t most) const {
  const int64_t value = integer(name);
  require(least <= value && value <= most, "option ", name, "=", value,
          " is out of range for this model; the nearest valid value is ", std::clamp(value, least, most));
  return value;
}

double Options::real(std::string_view name) const { return checked(parse_real(text(name)), name); }

const std::string& Options::text(std::string_view name) const {
  for (const auto& [key, value] : values_) {
    if (key == name) return value;
  }
  throw std::logic_error(concat("option '", name, "' is not declared"));
}

}  // namespace depthroute
