#pragma once

#include <stdexcept>

#include "cli/flags.h"

namespace depthroute::cli {

// Only Python can run a plugin, so the program starts the command again there.
class NeedsPython : public std::runtime_error {
 public:
  NeedsPython() : std::runtime_error("--plugin needs Python") {}
};

// Adds --plugin, which loads its files as soon as it is read, or throws NeedsPython.
void allow_plugins(Flags& flags);

// While it lives, the pathways that a Python process has defined itself are known.
class PluginScope {
 public:
  PluginScope();
  PluginScope(const PluginScope&) = delete;
  PluginScope& operator=(const PluginScope&) = delete;
  ~PluginScope();
};

}  // namespace depthroute::cli
