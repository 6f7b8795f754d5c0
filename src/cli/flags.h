#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "train/setting_spec.h"

namespace depthroute::cli {

// A command's flags, bound to variables. A name such as "--kv-heads" is a flag, and one such as "MODEL" is
// positional. A variable's value before parsing is its default; an optional stays empty unless given.
class Flags {
 public:
  struct State;
  explicit Flags(State& state) : state_(&state) {}

  void add(const std::string& name, bool& value, const std::string& help);
  void add(const std::string& name, int64_t& value, const std::string& help, Range range = {});
  void add(const std::string& name, std::optional<int64_t>& value, const std::string& help, Range range = {});
  void add(const std::string& name, double& value, const std::string& help, Range range = {});
  void add(const std::string& name, std::optional<double>& value, const std::string& help, Range range = {});
  void add(const std::string& name, std::string& value, const std::string& help,
           const std::vector<std::string>& choices = {});
  void add(const std::string& name, std::optional<std::string>& value, const std::string& help,
           const std::vector<std::string>& choices = {});
  void add(const std::string& name, std::vector<std::string>& values, const std::string& help);
  // A list that takes one word each time the flag is given, whatever that word holds.
  void add_repeatable(const std::string& name, std::vector<std::string>& values, const std::string& help);

  // Runs `action` after each assignment to the flag's variable.
  void when_given(const std::string& name, const std::function<void()>& action);
  // The same, but not for a key of the TOML file.
  void when_typed(const std::string& name, const std::function<void()>& action);
  // A second value on the command line is an error that ends with `advice`, and does not replace the first.
  void refuse_repeats(const std::string& name, const std::string& advice);
  // The flag or positional must be given, on the command line or in the TOML file.
  void require(const std::string& name);
  // Adds --config FILE: a TOML file whose keys are the flags' names, and --size to choose within it. Flags win.
  void allow_config_file();
  // Two ways to say one thing: a flag of either group on the command line wins over the file's keys of the other.
  void alternatives(const std::vector<std::string>& one, const std::vector<std::string>& other);

 private:
  State* state_;
};

struct Command {
  std::string name;
  std::string summary;
  std::string example;
  // Declares the flags, and returns what to run once they are parsed.
  std::function<void()> (*declare)(Flags& flags);
};

// Sets some of the flags that `declare` adds, by their names without dashes, as the command line would.
void assign_flags(const std::function<void(Flags&)>& declare,
                  const std::map<std::string, std::vector<std::string>>& words);

// Parses the words after the command's name, then runs the command or prints its help.
void run_command(const Command& command, const std::vector<std::string>& arguments);

}  // namespace depthroute::cli
