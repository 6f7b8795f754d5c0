#include "text/decoder.h"

#include <utility>

#include "text/byte_alphabet.h"
#include "text/characters.h"
#include "text/tokenizer.h"

namespace depthroute {

std::string text::Decoder::bytes_of(std::string_view spelling) const {
  if (byte_level) return bytes_spelled(spelling).value_or(std::string(spelling));
  if (byte_fallback) {
    if (const auto byte = fallback_byte_spelled(spelling)) return {*byte};
  }
  return replacements.apply(spelling);
}

std::string StreamingDecoder::push(Token token) {
  pending_ += tokenizer_.bytes_of(token);
  const size_t finished = pending_.size() - text::unfinished_suffix_length(pending_);
  std::string ready = text::as_valid_text(std::string_view(pending_).substr(0, finished));
  pending_.erase(0, finished);
  return ready;
}

std::string StreamingDecoder::finish() { return text::as_valid_text(std::exchange(pending_, {})); }

}  // namespace depthroute
