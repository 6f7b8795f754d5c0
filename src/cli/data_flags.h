#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/train_flags.h"
#include "data/mix.h"
#include "study/design.h"

namespace depthroute::cli {

// What --data or --mix names. Nothing if neither is given.
std::optional<Dataset> open_data(const TrainFlags& flags);

// The same for a study. One that only sweeps the mix gets all the sweep's sets, in equal shares.
std::optional<Dataset> open_data(TrainFlags flags, const Design& design);

// The mixes that a study's rows train on in place of its data. A set is opened once, however many rows name it.
class RowMixes {
 public:
  RowMixes(const TrainFlags& flags, const Dataset& data);

  // A set is given by its path, or by the name that it has in the study's data.
  std::shared_ptr<const Mix> open(const std::vector<std::string>& words);

 private:
  Mix own_;
  Mix opened_;
  bool is_trusted_;
  bool has_told_ = false;
};

}  // namespace depthroute::cli
