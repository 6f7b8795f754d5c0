#pragma once

#include <optional>

#include "base/files.h"
#include "data/dataset.h"
#include "model/model.h"
#include "text/tokenizer.h"
#include "train/settings.h"
#include "train/trainer.h"

namespace depthroute {

// A run with every default resolved.
struct RunPlan {
  ModelConfig model;
  Placement placement;
  TrainSettings settings;
  // The model folder to start from. Without one, the weights are drawn from the seed.
  std::optional<Path> from;
  // The variant that its config names.
  Variant from_variant;
  // Saved with the model.
  std::optional<Tokenizer> tokenizer;
  // A warm-up that followed from the number of steps stays as it was when the run is extended.
  bool warmup_is_default = false;
};

// Gives the plan its context length. Fails if a stored model has too few positions for the rows.
RunPlan fit_to_length(RunPlan plan);

// Gives the plan its tokenizer, end-of-text token and context length, and turns validation off if nothing is held out.
// Fails if the data does not suit the model or is too little. It reads every token.
RunPlan fit_to_data(RunPlan plan, const Dataset& data);

// Fails if the model is not valid, or cannot be trained by so many processes on this machine.
void require_trainable(const RunPlan& plan, int64_t processes = 1);

// The variant to train when `asked` is wanted of the plan's model: with `from`, its retrofit, which is announced.
Variant variant_to_train(const RunPlan& plan, const Variant& asked);

Model starting_model(const RunPlan& plan);

// In these, only the first rank draws or reads the weights.
Trainer starting_trainer(const RunPlan& plan, Ranks& ranks);
// With the weights of a folder that holds the plan's model, and a fresh optimizer.
Trainer trainer_of_folder(const Path& folder, const RunPlan& plan, Ranks& ranks);

}  // namespace depthroute
