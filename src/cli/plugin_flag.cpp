#include "cli/plugin_flag.h"

#include <memory>

#include "model/plugin/registry.h"

namespace depthroute::cli {

void allow_plugins(Flags& flags) {
  const auto files = std::make_shared<std::vector<std::string>>();
  flags.add_repeatable("--plugin", *files, "A Python file that defines pathways of your own");
  flags.when_given("--plugin", [files] {
    if (!has_plugin_host()) throw NeedsPython();
    load_plugins(*files);
  });
}

PluginScope::PluginScope() {
  if (has_plugin_host()) load_plugins({});
}

PluginScope::~PluginScope() { unload_plugins(); }

}  // namespace depthroute::cli
