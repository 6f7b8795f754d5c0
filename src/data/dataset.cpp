#include "data/dataset.h"

#include "base/error.h"
#include "base/strings.h"
#include "data/manifest.h"
#include "data/tokens/megatron.h"
#include "data/tokens/shard_list.h"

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

// `name` is a pattern, or empty for all of `folder`.
Dataset open_shards(const ShardList& shards, const Path& folder, const Path& name) {
  Dataset dataset{
      .train = TokenSequence(shards.train, name), .held_out = {}, .tokenizer = Tokenizer::load_if_present(folder)};
  if (!shards.held_out.empty()) dataset.held_out = TokenSequence(shards.held_out, name);
  return dataset;
}

Dataset open_folder(const Path& folder) {
  const ShardList shards = ShardList::of_folder(folder);
  require(!shards.train.empty(), folder, " holds no training tokens (", Manifest::kFileName,
          ", *_train_*.bin, train.bin, *.npy, or .bin with .idx); 'depthroute prepare' turns text into token files");
  return open_shards(shards, folder, {});
}

Dataset open_pattern(const Path& pattern) {
  const ShardList shards = ShardList::of_pattern(pattern);
  require(!shards.train.empty(), pattern, " matches only validation and test files");
  return open_shards(shards, pattern.parent_path(), pattern);
}

}  // namespace

Dataset Dataset::open(const Path& path) {
  if (is_shard_pattern(path)) return open_pattern(path);
  std::error_code unreadable;  // reported by whichever reader comes next
  if (const Path file = resolve_megatron_prefix(path); !std::filesystem::is_directory(file, unreadable)) {
    return {.train = TokenSequence({file}), .held_out = {}, .tokenizer = {}};
  }
  return std::filesystem::exists(path / Manifest::kFileName, unreadable) ? open_prepared(path) : open_folder(path);
}

EvaluationData EvaluationData::open(const Path& path) {
  if (is_shard_pattern(path)) {
    return {TokenSequence(shards_to_evaluate(path), path), Tokenizer::load_if_present(path.parent_path())};
  }
  std::error_code unreadable;  // reported by whichever reader comes next
  if (const Path file = resolve_megatron_prefix(path); !std::filesystem::is_directory(file, unreadable)) {
    return {.tokens = TokenSequence({file}), .tokenizer = {}};
  }
  if (std::filesystem::exists(path / Manifest::kFileName, unreadable)) {
    const Manifest manifest = Manifest::read(path);
    if (!manifest.held_out.files.empty()) return {open_held_out(path, manifest), open_tokenizer(path, manifest)};
  } else if (const ShardList shards = ShardList::of_folder(path); shards.train.empty()) {
    require(!shards.held_out.empty(), path, " holds no held-out tokens (", Manifest::kFileName,
            ", *_val_*.bin, val.bin or *val*.npy); 'depthroute prepare' turns text into token files");
    return {.tokens = TokenSequence(shards.held_out), .tokenizer = Tokenizer::load_if_present(path)};
  }
  const Dataset dataset = Dataset::open(path);
  if (!dataset.held_out) {
    fail(path, " has no held-out split; to evaluate on its training tokens, name one of its token files");
  }
  return {.tokens = *dataset.held_out, .tokenizer = dataset.tokenizer};
}

}  // namespace depthroute
