#pragma once

// A plugin is a pathway written in Python. The process that runs one is Python's, with this library loaded into it, so
// both share tensors and autograd's graph. python/depthroute/_plugins/host.py answers here through torch's dispatcher.

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "base/json.h"

namespace depthroute {

struct PluginRequest {
  std::string action;
  std::string subject;  // as JSON
  int64_t number = 0;
  std::vector<at::Tensor> tensors = {};
  at::Tensor document_starts = {};
};

struct PluginReply {
  Json json;
  std::vector<at::Tensor> tensors;
};

// Fails if the plugin does. Python has then printed the traceback.
PluginReply ask_plugin_host(const PluginRequest& request);

}  // namespace depthroute
