#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/text_reader.h"
#include "data/corpus/file_list.h"
#include "data/corpus/records.h"
#include "data/manifest.h"

namespace depthroute {

struct PrepareOptions {
  static constexpr int64_t kDefaultVocabulary = 4096;

  std::vector<std::string> inputs;
  FileFilter filter;
  RecordFields fields;
  Encoding encoding;
  std::string special_tokens = "ids";  // or "text"
  bool domain_per_input = false;
  std::optional<int64_t> max_tokens;  // of the training split
  std::string out;
  // An existing tokenizer, or the size of one to train.
  std::optional<std::string> tokenizer;
  std::optional<int64_t> vocabulary;
  // The share of the text to hold out, from 0 to 0.5. By default 5%, but at most 64 MB.
  std::optional<double> held_out;
  std::optional<int64_t> seed;
  std::optional<int64_t> threads;
};

// Turns text into a folder that Dataset::open reads. The folder appears whole, or not at all.
Manifest prepare(const PrepareOptions& options);

// A table of the splits' documents, text and tokens, one of the domains' if there are any, and the splits' overlap.
std::string format_splits(const Manifest& manifest);

}  // namespace depthroute
