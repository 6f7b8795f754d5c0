#include <vector>

#include "text/byte_alphabet.h"
#include "text/tokenizer_json.h"

namespace depthroute::text {
namespace {

constexpr std::string_view kTemplate = R"({
  "version": "1.0",
  "truncation": null,
  "padding": null,
  "added_tokens": [
    {"id": @id@, "content": "<|endoftext|>", "single_word": false, "lstrip": false, "rstrip": false,
     "normalized": false, "special": true}
  ],
  "normalizer": null,
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true},
  "post_processor": null,
  "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true},
  "model": {
    "type": "BPE",
    "vocab": {@vocab@},
    "merges": [@merges@]
  }
}
)";

void fill(std::string& json, std::string_view slot, const std::string& value) {
  json.replace(json.find(slot), slot.size(), value);
}

// The byte alphabet has no control characters, so only these two need escaping.
std::string quote(std::string_view spelling) {
  std::string quoted = "\"";
  for (const char byte : spelling) {
    if (byte == '"' || byte == '\\') quoted += '\\';
    quoted += byte;
  }
  return quoted + '"';
}

std::string entries_on_lines(const std::vector<std::string>& entries) {
  std::string lines;
  for (const std::string& entry : entries) lines += (lines.empty() ? "\n      " : ",\n      ") + entry;
  return lines + "\n    ";
}

}  // namespace

std::string write_byte_level_tokenizer_json(std::span<const Merge> merges) {
  std::vector<std::string> spellings(256);
  for (int byte = 0; byte < 256; ++byte) spellings[byte] = spell_bytes(std::string(1, static_cast<char>(byte)));
  std::vector<std::string> pairs;
  for (const Merge& merge : merges) {
    // Every version of the library reads merges as strings; only newer ones read them as pairs.
    pairs.push_back(quote(spellings[merge.left] + ' ' + spellings[merge.right]));
    spellings.push_back(spellings[merge.left] + spellings[merge.right]);
  }
  spellings.emplace_back("<|endoftext|>");
  std::vector<std::string> vocabulary(spellings.size());
  for (size_t id = 0; id < spellings.size(); ++id) vocabulary[id] = quote(spellings[id]) + ": " + std::to_string(id);

  std::string json(kTemplate);
  // From the end, so that no token is taken for a slot.
  fill(json, "@merges@", entries_on_lines(pairs));
  fill(json, "@vocab@", entries_on_lines(vocabulary));
  fill(json, "@id@", std::to_string(spellings.size() - 1));
  return json;
}

}  // namespace depthroute::text
