#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/config.h"

namespace depthroute {

enum class TensorRole : std::uint8_t {
  backbone,
  pathway,  // the variant adds it
};

enum class Precision : std::uint8_t {
  float32,
  compute,  // a matrix or table that is read in --dtype, and stored so where no optimizer needs it wider
};

enum class Update : std::uint8_t {
  by_element,
  by_matrix,  // an optimizer may need all of it at once, as Muon does
};

// All that the engine knows of a tensor. The defaults suit a gain or a few coefficients.
struct TensorSpec {
  std::string name;  // as in a Llama checkpoint, whatever the backbone
  std::vector<int64_t> shape;
  TensorRole role;
  std::vector<float> start = {};  // one starting value for all elements, one for each, or none for random ones
  double spread = 1;              // the deviation of those, as a multiple of the model's
  Precision precision = Precision::float32;
  Update update = Update::by_element;
  bool decays = false;
  bool follows_previous = false;  // stored right after the previous tensor, so that one matmul serves both
  // A table whose rows are read one by one, and that no matmul takes.
  bool only_looked_up = false;
  // Of the random starting values, where that does not follow from the model's.
  std::optional<double> deviation = {};
  // The backbone's tensor that it starts as when it is added to a trained model, if any.
  std::string retrofit_copies = {};
  // With these it is instead cut into as many pieces, and each has that tensor times its factor added to it.
  std::vector<float> retrofit_factors = {};
  // If set, it gives every element's starting value for a seed, in place of `start`.
  std::function<std::vector<float>(uint64_t seed)> draw = {};

  int64_t elements() const;
};

inline constexpr const char* kEmbeddingTensor = "model.embed_tokens.weight";
inline constexpr const char* kPositionsTensor = "model.embed_positions.weight";
inline constexpr const char* kHeadTensor = "lm_head.weight";

// "model.layers.3." + suffix, with layers counted from 0.
std::string layer_tensor(int64_t layer, std::string_view suffix);

// Every tensor of a model, without allocating any. A tied head is not listed.
std::vector<TensorSpec> tensor_table(const ModelConfig& config);
int64_t count_parameters(const ModelConfig& config);
// Keys and values that generation caches for one token, over all layers.
int64_t cached_elements_per_token(const ModelConfig& config);

}  // namespace depthroute
