#include "infer/continuation.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace depthroute {

GenerationRules::GenerationRules(const ModelConfig& config, std::optional<Tokenizer> model_tokenizer,
                                 GenerationSettings given)
    : settings(std::move(given)),
      tokenizer(std::move(model_tokenizer)),
      max_positions(config.usable_positions()),
      end_tokens(config.eos_tokens) {
  check_stop_strings(settings.stop_strings);
  if (!tokenizer) {
    require(settings.stop_strings.empty(), "--stop needs a usable tokenizer.json in the model's folder");
    return;
  }
  if (const auto end = tokenizer->end_of_text(); end && end_tokens.empty()) end_tokens = {*end};
  for (Token token = 0; token < config.vocab; ++token) {
    if (tokenizer->bytes_of(token).empty()) excluded.push_back(token);
  }
}

int64_t GenerationRules::most_tokens(int64_t prompt_length) const {
  const int64_t room = max_positions - prompt_length + 1;  // the last token is never read
  return settings.max_tokens.value_or(room > 0 ? std::min(settings.usual_tokens, room) : settings.usual_tokens);
}

Continuation::Continuation(const GenerationRules& rules, int64_t prompt_length, int64_t number)
    : rules_(&rules),
      most_tokens_(rules.most_tokens(prompt_length)),
      random_(scramble(static_cast<uint64_t>(rules.settings.seed)) + static_cast<uint64_t>(number)),
      stops_(rules.settings.stop_strings) {
  if (rules.tokenizer) decoder_.emplace(*rules.tokenizer);
  if (most_tokens_ == 0) finish(FinishReason::length);
}

void Continuation::extend(std::span<float> logits) {
  for (const Token token : rules_->excluded) logits[token] = -std::numeric_limits<float>::infinity();
  const Token token = sample(logits, rules_->settings.sampling, random_);
  if (std::ranges::count(rules_->end_tokens, token) > 0) return finish(FinishReason::end_token);
  tokens_.push_back(token);
  if (decoder_) text_ += stops_.push(decoder_->push(token));
  if (stops_.stopped() || std::ssize(tokens_) == most_tokens_) finish(FinishReason::length);
}

void Continuation::finish(FinishReason reason) {
  if (decoder_) text_ += stops_.push(decoder_->finish());
  text_ += stops_.finish();
  finish_reason_ = stops_.stopped() ? FinishReason::stop_string : reason;
}

std::string Continuation::json_line() const {
  constexpr std::array kReasons = {"length", "end_token", "stop_string"};
  Json json = Json::object();
  json["tokens"] = tokens_;
  if (decoder_) json["text"] = text_;
  if (finish_reason_) json["finish_reason"] = kReasons.at(static_cast<size_t>(*finish_reason_));
  return to_json_line(json);
}

}  // namespace depthroute
