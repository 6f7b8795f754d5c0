#include "infer/generation_config.h"

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/companions.h"
#include "infer/limits.h"

namespace depthroute {
namespace {

// `neutral` gives each key the value at which it does nothing.
void refuse_unimplemented(const JsonFields& fields, const Json& neutral) {
  for (const auto& [key, value] : neutral.items()) {
    require(!fields.has(key) || fields.raw(key) == value || fields.raw(key).empty(), fields.origin(), ": ", key,
            " is not supported; give --no-generation-config to generate without this file's settings");
  }
}

std::vector<std::string> read_stop_strings(const JsonFields& fields) {
  if (!fields.has("stop_strings")) return {};
  const Json& value = fields.raw("stop_strings");
  std::vector<std::string> stops;
  for (const Json& stop : value.is_array() ? value : Json::array({value})) {
    require(stop.is_string(), fields.origin(), ": stop_strings must hold strings");
    stops.push_back(stop.get<std::string>());
  }
  return stops;
}

}  // namespace

GenerationSettings read_generation_config(const Path& model, std::optional<double> temperature) {
  const Path file = model / kGenerationConfigFile;
  const Json json = std::filesystem::exists(file) ? read_json_file(file) : Json::object();
  const JsonFields fields(json, file.string());
  GenerationSettings settings;
  SamplingSettings& sampling = settings.sampling;
  sampling = {
      .temperature = temperature.value_or(fields.get_or("do_sample", true) ? fields.get_or("temperature", 1.0) : 0),
      .top_k = fields.get_or("top_k", sampling.top_k),
      .top_p = fields.get_or("top_p", sampling.top_p)};
  settings.repetition_penalty = fields.get_or("repetition_penalty", settings.repetition_penalty);
  settings.usual_tokens = fields.get_or("max_new_tokens", settings.usual_tokens);
  settings.stop_strings = read_stop_strings(fields);
  const auto require_valid = [&](const char* key, bool is_valid) {
    require(is_valid, file, ": ", key, " is out of range");
  };
  require_valid("temperature", sampling.temperature >= 0);
  require_valid("top_k", sampling.top_k >= 0);
  require_valid("top_p", sampling.top_p >= 0 && sampling.top_p <= 1);
  require_valid("repetition_penalty", settings.repetition_penalty >= 1e-3 && settings.repetition_penalty <= 1e3);
  require_valid("max_new_tokens", settings.usual_tokens >= 0 && settings.usual_tokens <= kLongestRow);

  refuse_unimplemented(fields, {{"num_beams", 1},
                                {"num_return_sequences", 1},
                                {"no_repeat_ngram_size", 0},
                                {"min_length", 0},
                                {"min_new_tokens", 0},
                                {"penalty_alpha", 0},
                                {"guidance_scale", 1},
                                {"encoder_repetition_penalty", 1}});
  for (const char* key :
       {"bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias", "forced_bos_token_id",
        "forced_eos_token_id", "force_words_ids", "exponential_decay_length_penalty", "watermarking_config"}) {
    refuse_unimplemented(fields, {{key, nullptr}});
  }
  if (sampling.temperature > 0) {
    refuse_unimplemented(fields, {{"min_p", 0}, {"typical_p", 1}, {"epsilon_cutoff", 0}, {"eta_cutoff", 0}});
  }
  return settings;
}

}  // namespace depthroute
