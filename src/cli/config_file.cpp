#include "cli/config_file.h"

#include <toml++/toml.h>

#include "base/error.h"
#include "base/strings.h"

namespace depthroute::cli {
namespace {

// This also bounds how deeply dotted keys can nest, which the parser does not.
constexpr size_t kLargestFile = 32'000;

toml::table parse_toml(const Path& path) {
  const std::string text = read_text_file(path, kLargestFile);
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    fail(path, ":", error.source().begin.line, ": not valid TOML (", error.description(),
         "); write lines such as steps = 100 or preset = \"small\"");
  }
}

std::string to_word(const toml::node& node, const ConfigEntry& entry) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return std::to_string(integer->get());
  if (const auto* real = node.as_floating_point()) return format_shortest(real->get());
  if (const auto* boolean = node.as_boolean()) return boolean->get() ? "true" : "false";
  require(!node.is_table(), entry.origin, ": '", entry.key, "' is a table; write every key at the top of the file");
  fail(entry.origin, ": '", entry.key, "' must be a string, a number, true or false, or a list of those");
}

}  // namespace

std::vector<ConfigEntry> read_config_file(const Path& path) {
  std::vector<ConfigEntry> entries;
  const toml::table table = parse_toml(path);
  for (const auto& [key, node] : table) {
    ConfigEntry entry{.key = std::string(key.str()),
                      .words = {},
                      .is_list = node.is_array(),
                      .origin = concat(path, ":", node.source().begin.line)};
    if (const auto* list = node.as_array()) {
      for (const toml::node& item : *list) entry.words.push_back(to_word(item, entry));
    } else {
      entry.words.push_back(to_word(node, entry));
    }
    entries.push_back(std::move(entry));
  }
  return entries;
}

}  // namespace depthroute::cli
