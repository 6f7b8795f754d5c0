#include "train/batches.h"

#include <ATen/ops/empty.h>

#include <optional>
#include <utility>

namespace depthroute {
namespace {

int64_t rows_before(int64_t rank, const Ranks& ranks, int64_t batch) { return batch * rank / ranks.count(); }

}  // namespace

Batches::Batches(const Mix& mix, const TrainSettings& settings, const Trainer& trainer)
    : order_(mix.trained(), settings.length, settings.shuffle ? std::optional<uint64_t>(settings.seed) : std::nullopt),
      batch_(settings.batch),
      width_(settings.length + 1),
      pins_(runs_behind(trainer.model().placement().device)),
      policy_(pins_ || trainer.ranks().count() > 1 ? std::launch::async : std::launch::deferred) {
  const Ranks& ranks = trainer.ranks();
  const int64_t first = rows_before(ranks.rank(), ranks, batch_);
  rows_ = rows_before(ranks.rank() + 1, ranks, batch_) - first;
  position_ = (trainer.steps_done() * batch_) + first;
  ahead_ = begin_reading();
}

at::Tensor Batches::next() { return std::exchange(ahead_, begin_reading()).get(); }

// Allocated on this thread, whose current device is the rank's.
std::future<at::Tensor> Batches::begin_reading() {
  at::Tensor rows = at::empty({rows_, width_}, at::TensorOptions(at::kLong).pinned_memory(pins_));
  const int64_t first = std::exchange(position_, position_ + batch_);
  return std::async(policy_, [this, rows, first] {
    for (int64_t row = 0; row < rows_; ++row) {
      order_.read(first + row, {rows.data_ptr<int64_t>() + (row * width_), static_cast<size_t>(width_)});
    }
    return rows;
  });
}

}  // namespace depthroute
