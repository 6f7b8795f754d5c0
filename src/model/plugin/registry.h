#pragma once

// The plugins that are loaded, and what files record of them.

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "model/variant.h"

namespace depthroute {

// Whether this process is Python's, and ready to run plugins.
bool has_plugin_host();

// Runs the files, and takes their pathways with those that the process has defined itself. They replace any that were
// loaded before, so no Variant may be alive.
void load_plugins(const std::vector<std::string>& files);
void unload_plugins();

// The built-in pathways, then the plugins.
std::vector<const PathwayDefinition*> known_pathways();
bool is_plugin(const PathwayChoice& choice);

// Adds the variant's plugins, if it has any, to a config or a manifest: each one's name and a hash of its source.
inline constexpr const char* kPluginsKey = "plugins";
void record_plugins(const Variant& variant, Json& file);
// Fails, saying what to give --plugin, if the file records a plugin that is not loaded.
void require_recorded_plugins(const JsonFields& file);
// Says which loaded plugin, if any, has another source than the one that the file records.
std::optional<std::string> find_edited_plugin(const JsonFields& file);
// Once, however often the file is read.
void warn_of_edited_plugin(const JsonFields& file);

}  // namespace depthroute
