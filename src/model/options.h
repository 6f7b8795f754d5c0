#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace depthroute {

enum class OptionKind : std::uint8_t { boolean, integer, real, choice, text };

struct OptionSpec {
  std::string name;
  OptionKind kind;
  std::string fallback;
  std::string help;
  std::vector<std::string> choices = {};
  // For an option that a release lacked. Full names leave it out at its default, and so stay as they were stored.
  bool added_later = false;
};

// A value for each of a pathway's options, in the order of its specs, checked and spelled canonically.
class Options {
 public:
  Options() = default;
  // Every option at its default.
  explicit Options(const std::vector<OptionSpec>& specs);

  // Fails on an unknown name or a value of the wrong kind, naming the nearest valid choice.
  void set(std::string_view name, std::string_view value);
  // Sets "name=value,name=value", and returns the names.
  std::vector<std::string> assign(std::string_view assignments);
  // False for an option that was left at its default.
  bool was_set(std::string_view name) const;

  bool boolean(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  // Fails outside [least, most], naming the nearest valid value.
  int64_t integer_within(std::string_view name, int64_t least, int64_t most) const;
  double real(std::string_view name) const;
  const std::string& text(std::string_view name) const;

  const std::vector<std::pair<std::string, std::string>>& values() const { return values_; }

 private:
  const std::vector<OptionSpec>* specs_ = nullptr;
  std::vector<std::pair<std::string, std::string>> values_;
  std::vector<std::string> set_names_;
};

}  // namespace depthroute
