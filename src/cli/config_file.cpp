#include "cli/config_file.h"

#include <toml++/toml.h>

#include <set>

#include "base/error.h"
#include "base/strings.h"

namespace depthroute::cli {
namespace {

// This also bounds how deeply dotted keys can nest, which the parser does not.
constexpr size_t kLargestFile = 32'000;
constexpr int kMostFiles = 8;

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
  require(!node.is_table(), entry.origin, ": '", entry.key, "' is a table; ",
          entry.key == "sweep" ? "write sweep = [\"lr=1e-3,3e-3\"]"
          : entry.key == "mix" ? "write mix = [\"web=0.7\", \"code=0.3\"]"
                               : "write keys at the top of the file, or under [sizes.NAME]");
  fail(entry.origin, ": '", entry.key, "' must be a string, a number, true or false, or a list of those");
}

ConfigLayer read_layer(const toml::table& table, const Path& path) {
  ConfigLayer entries;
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

// Adds the names of the file's sizes to `names`, and returns the layer of the chosen one, which may be empty.
ConfigLayer read_size(const toml::table& file, const Path& path, const std::optional<std::string>& chosen,
                      std::set<std::string>& names) {
  if (!file.contains("sizes")) return {};
  const toml::table* sizes = file.get_as<toml::table>("sizes");
  require(sizes != nullptr && (sizes->empty() || sizes->is_homogeneous(toml::node_type::table)), path,
          ": 'sizes' must hold tables, such as [sizes.cpu]");
  for (const auto& entry : *sizes) names.emplace(entry.first.str());
  const toml::table* size = chosen ? sizes->get_as<toml::table>(*chosen) : nullptr;
  return size != nullptr ? read_layer(*size, path) : ConfigLayer();
}

std::optional<Path> extended_file(const toml::table& file, const Path& path) {
  if (!file.contains("extends")) return std::nullopt;
  const auto* name = file.get_as<std::string>("extends");
  require(name != nullptr, path, ": 'extends' must be the name of one file");
  return path.parent_path() / name->get();
}

}  // namespace

std::vector<ConfigLayer> read_config_file(const Path& path, const std::optional<std::string>& size) {
  std::vector<ConfigLayer> layers;
  std::set<std::string> sizes;
  int files = 0;
  for (std::optional<Path> next = path; next;) {
    require(++files <= kMostFiles, path, ": 'extends' goes in a circle, or through more than ", kMostFiles, " files");
    const Path current = *next;
    toml::table file = parse_toml(current);
    layers.push_back(read_size(file, current, size, sizes));
    next = extended_file(file, current);
    file.erase("sizes");
    file.erase("extends");
    layers.push_back(read_layer(file, current));
  }
  const std::string choices = join({sizes.begin(), sizes.end()}, " or ");
  require(size || sizes.empty(), path, " needs --size ", choices);
  if (size && !sizes.contains(*size)) {
    fail(path, " has no size '", *size, "'; ", sizes.empty() ? "leave --size out" : "choose " + choices);
  }
  return layers;
}

}  // namespace depthroute::cli
