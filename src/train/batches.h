#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <future>

#include "data/mix_order.h"
#include "train/trainer.h"

namespace depthroute {

// A trainer's rows of each batch, from its next step on. The ranks' shares differ by at most a row, and together they
// are the batch of a lone process. For a device they are read a step ahead, into pinned memory.
class Batches {
 public:
  Batches(const Mix& mix, const TrainSettings& settings, const Trainer& trainer);
  Batches(const Batches&) = delete;
  Batches& operator=(const Batches&) = delete;
  ~Batches() = default;

  // int64 [rows, length + 1], on the CPU.
  at::Tensor next();

 private:
  std::future<at::Tensor> begin_reading();

  MixOrder order_;
  int64_t batch_;
  int64_t width_;
  int64_t rows_;
  int64_t position_;  // in the order, of the next row to read
  bool pins_;
  std::launch policy_;
  std::future<at::Tensor> ahead_;  // last, since its thread uses the others
};

}  // namespace depthroute
