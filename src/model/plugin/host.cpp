#include "model/plugin/host.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>

#include "base/error.h"
#include "model/plugin/registry.h"

namespace depthroute {
namespace {

std::optional<c10::OperatorHandle> find_plugin_host() {
  return c10::Dispatcher::singleton().findSchema({"depthroute::_plugin_host", ""});
}

}  // namespace

bool has_plugin_host() { return find_plugin_host().has_value(); }

PluginReply ask_plugin_host(const PluginRequest& request) {
  const c10::IValue starts = request.document_starts.defined() ? c10::IValue(request.document_starts) : c10::IValue();
  std::vector<c10::IValue> stack = {request.action, request.subject, request.number, request.tensors, starts};
  find_plugin_host().value().callBoxed(stack);
  PluginReply reply = {parse_json(stack.at(0).toStringRef(), "a plugin's answer"), stack.at(1).toTensorVector()};
  if (reply.json.contains("error")) fail(reply.json.at("error").get<std::string>());
  return reply;
}

}  // namespace depthroute
