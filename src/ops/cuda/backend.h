#pragma once

#include <string>
#include <variant>

#include "ops/cuda/grid.h"

namespace depthroute::ops::cuda {

// NOLINTBEGIN(bugprone-forward-declaration-namespace): the CPU kernels have the same names
using AnyKernel = std::variant<
    const struct AddNorm*, const struct AddNormBackward*, const struct Readout*, const struct MixSources*,
    const struct GatherReaders*, const struct FinishSource*, const struct DenseMix*, const struct DenseMixBackward*,
    const struct ValueEmbedding*, const struct ValueEmbeddingBackward*, const struct AttendToDepth*,
    const struct AttendToDepthBackward*, const struct WeightedSum*, const struct WeightedSumBackward*,
    const struct SplitHeads*, const struct SplitHeadsBackward*, const struct SwiGlu*, const struct SwiGluBackward*,
    const struct SoftmaxLoss*, const struct MixStreams*, const struct SumStreams*, const struct ReadStreams*,
    const struct StreamDots*, const struct HyperCoefficients*, const struct HyperCoefficientsBackward*,
    const struct NormStreams*, const struct NormStreamsBackward*, const struct GateStreams*, const StoreWords*>;
// NOLINTEND(bugprone-forward-declaration-namespace)

struct Launch {
  AnyKernel kernel;
  Format format;
  Grid grid;
  int device;
  void* stream;
};

// What runs the kernels: a GPU, or in the tests the host.
class Backend {
 public:
  struct Limits {
    int threads = kLargestBlock;
    int blocks = 1 << 20;
  };

  virtual ~Backend() = default;

  virtual Limits limits() const { return {}; }
  // Why the kernels cannot run on this device, or nothing if they can.
  virtual std::string obstacle(int device) const = 0;
  virtual std::string device_name(int device) const = 0;
  // How many blocks of the launch's size the device runs at once.
  virtual int resident_blocks(const Launch& launch) const = 0;
  virtual void run(const Launch& launch) const = 0;
};

// Defined by launch.cu, which only a build with nvcc has.
const Backend& gpu_backend();

}  // namespace depthroute::ops::cuda
