#include "data/dataset.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "data/manifest.h"

namespace depthroute {
namespace {

TokenSequence open_split(const Path& folder, const Manifest::Split& split) {
  std::vector<Path> files;
  files.reserve(split.files.size());
  for (const std::string& name : split.files) files.push_back(folder / name);
  TokenSequence tokens(files);
  require(tokens.size() == split.tokens, folder / Manifest::kFileName, " lists ", format_count(split.tokens),
          " tokens, but ", tokens.name(), " holds ", format_count(tokens.size()), "; prepare the data again");
  return tokens;
}

TokenSequence open_held_out(const Path& folder, const Manifest& manifest) {
  if (manifest.domains.empty()) return open_split(folder, manifest.held_out);
  std::vector<Domain> domains;
  for (const Manifest::Domain& domain : manifest.domains) {
    if (!domain.held_out.files.empty()) domains.push_back({domain.name, open_split(folder, domain.held_out)});
  }
  return TokenSequence::of_domains(std::move(domains));
}

Tokenizer open_tokenizer(const Path& folder, const Manifest& manifest) {
  Tokenizer tokenizer = Tokenizer::load(folder).within(manifest.vocabulary);
  require(tokenizer.size() == manifest.vocabulary, folder, " was prepared with a vocabulary of ", manifest.vocabulary,
          ", but its tokenizer.json now has ", tokenizer.size());
  return tokenizer;
}

Dataset open_prepared(const Path& folder) {
  const Manifest manifest = Manifest::read(folder);
  require(!manifest.train.files.empty(), folder / Manifest::kFileName, " lists no training files");
  Dataset dataset{
      .train = open_split(folder, manifest.train), .held_out = {}, .tokenizer = open_tokenizer(folder, manifest)};
  if (!manifest.held_out.files.empty()) dataset.held_out = open_held_out(folder, manifest);
  return dataset;
}

// Shard 10 follows shard 9, padded with zeros or not.
std::vector<Path> list_in_natural_order(const Path& folder) {
  std::vector<Path> files = list_folder(folder);
  std::ranges::sort(files, [](const Path& a, const Path& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return files;
}

// The files named PREFIX_split_N.bin or PREFIX_split.bin (llm.c), or split.bin (nanoGPT).
std::vector<Path> find_shards(const Path& folder, const std::string& split) {
  require(!is_half_filled(folder), folder, " is unfinished, since the command that wrote it was killed; run it again");
  std::vector<Path> shards;
  std::set<std::string> prefixes;
  for (const Path& file : list_in_natural_order(folder)) {
    const std::string name = file.filename().string();
    const std::string padded = "_" + file.stem().string() + "_";
    const size_t label = padded.rfind("_" + split + "_");
    if (name.starts_with('.') || file.extension() != ".bin" || label == std::string::npos) continue;
    shards.push_back(file);
    prefixes.insert(name.substr(0, label) + split + "*.bin");
  }
  require(prefixes.size() <= 1, folder, " holds more than one data set (",
          join({prefixes.begin(), prefixes.end()}, ", "), "); give each its own folder");
  return shards;
}

Dataset open_shards(const Path& folder) {
  const std::vector<Path> train = find_shards(folder, "train");
  const std::vector<Path> held_out = find_shards(folder, "val");
  require(!train.empty(), folder, " holds no training tokens (", Manifest::kFileName,
          ", *_train_*.bin or train.bin); 'depthroute prepare' turns text into token files");
  for (const Path& file : held_out) {
    require(std::ranges::count(train, file) == 0, "cannot tell from its name whether ", file, " is for training");
  }
  Dataset dataset{.train = TokenSequence(train), .held_out = {}, .tokenizer = Tokenizer::load_if_present(folder)};
  if (!held_out.empty()) dataset.held_out = TokenSequence(held_out);
  return dataset;
}

}  // namespace

Dataset Dataset::open(const Path& path) {
  std::error_code unreadable;  // reported by whichever reader comes next
  if (!std::filesystem::is_directory(path, unreadable)) {
    return {.train = TokenSequence({path}), .held_out = {}, .tokenizer = {}};
  }
  return std::filesystem::exists(path / Manifest::kFileName, unreadable) ? open_prepared(path) : open_shards(path);
}

EvaluationData EvaluationData::open(const Path& path) {
  std::error_code unreadable;  // reported by whichever reader comes next
  if (!std::filesystem::is_directory(path, unreadable)) return {.tokens = TokenSequence({path}), .tokenizer = {}};
  if (std::filesystem::exists(path / Manifest::kFileName, unreadable)) {
    const Manifest manifest = Manifest::read(path);
    if (!manifest.held_out.files.empty()) return {open_held_out(path, manifest), open_tokenizer(path, manifest)};
  } else if (find_shards(path, "train").empty()) {
    const std::vector<Path> held_out = find_shards(path, "val");
    require(!held_out.empty(), path, " holds no held-out tokens (", Manifest::kFileName,
            ", *_val_*.bin or val.bin); 'depthroute prepare' turns text into token files");
    return {.tokens = TokenSequence(held_out), .tokenizer = Tokenizer::load_if_present(path)};
  }
  const Dataset dataset = Dataset::open(path);
  if (!dataset.held_out) {
    fail(path, " has no held-out split; to evaluate on its training tokens, name one of its token files");
  }
  return {.tokens = *dataset.held_out, .tokenizer = dataset.tokenizer};
}

}  // namespace depthroute
