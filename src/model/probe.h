#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

namespace depthroute {

struct RoutedSource {
  std::string name;
  int64_t rank;        // orders the sources of all readouts
  at::Tensor weights;  // float32 [rows, length, heads]: its share of the readout
};

// Watches a forward pass without gradients, cache or documents, and may take sublayers out of it. Layers and sublayers
// count from 0. This class itself does neither.
class Probe {
 public:
  virtual ~Probe() = default;

  // A skipped sublayer's output is zero. It leaves nothing for later layers either, so those must be skipped too.
  virtual bool skips(int64_t /*sublayer*/) const { return false; }

  // Whether to call the next two, which for a routed model costs more than the pass itself.
  virtual bool watches_stream() const { return true; }
  // The float32 stream after `done` sublayers, before any readout.
  virtual void on_stream(int64_t /*done*/, const at::Tensor& /*stream*/) {}
  // The readout before a sublayer, or before the final norm.
  virtual void on_readout(int64_t /*sublayer*/, const std::vector<RoutedSource>& /*sources*/) {}
  // The layer's own values; undefined if it projects none.
  virtual void on_values(int64_t /*layer*/, const at::Tensor& /*values*/) {}
  // Each call of ops::attention. A layer that makes several weighs them equally. One that gives each token several
  // places in the sequence keeps the token's own at the last of them.
  virtual void on_attention(int64_t /*layer*/, const at::Tensor& /*queries*/, const at::Tensor& /*keys*/,
                            const at::Tensor& /*values*/) {}
};

// "attention 1", "MLP 1", "attention 2" and so on.
inline std::string sublayer_name(int64_t sublayer) {
  return (sublayer % 2 == 0 ? "attention " : "MLP ") + std::to_string((sublayer / 2) + 1);
}

}  // namespace depthroute
