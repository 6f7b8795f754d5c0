#include "data/tokens/shard_list.h"

#include <glob.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <set>
#include <string>

#include "base/error.h"
#include "base/strings.h"
#include "data/tokens/megatron.h"

namespace depthroute {
namespace {

void sort_naturally(std::vector<Path>& files) {
  std::ranges::sort(files, [](const Path& a, const Path& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
}

std::vector<Path> visible_entries(const Path& folder) {
  std::vector<Path> entries = list_folder(folder);
  std::erase_if(entries, [](const Path& entry) { return entry.filename().native().starts_with('.'); });
  sort_naturally(entries);
  return entries;
}

// A .bin and its .idx count once.
std::vector<Path> as_token_files(std::vector<Path> files) {
  std::ranges::transform(files, files.begin(), resolve_megatron_prefix);
  sort_naturally(files);
  files.erase(std::ranges::unique(files).begin(), files.end());
  return files;
}

std::vector<Path> find_matches(const Path& pattern) {
  glob_t matches{};
  glob(pattern.c_str(), 0, nullptr, &matches);
  const std::vector<Path> files(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  globfree(&matches);
  require(!files.empty(), "no file matches ", pattern);
  return as_token_files(files);
}

bool has_wildcard(const Path& path) { return path.native().find_first_of("*?[") != std::string::npos; }

void require_one_data_set(const std::set<std::string>& patterns, const Path& folder) {
  require(patterns.size() <= 1, folder, " holds more than one data set (",
          join({patterns.begin(), patterns.end()}, ", "),
          "); give each its own folder, or choose files with a quoted pattern");
}

// The files named PREFIX_split_N.bin or PREFIX_split.bin (llm.c), or split.bin (nanoGPT). Other .bin files may be
// anything, such as weights.
std::vector<Path> find_llmc_shards(const Path& folder, const std::string& split) {
  std::vector<Path> shards;
  std::set<std::string> patterns;
  for (const Path& file : visible_entries(folder)) {
    const size_t label = concat("_", file.stem(), "_").rfind("_" + split + "_");
    if (file.extension() != ".bin" || label == std::string::npos || has_megatron_index(file)) continue;
    shards.push_back(file);
    patterns.insert(file.filename().string().substr(0, label) + split + "*.bin");
  }
  require_one_data_set(patterns, folder);
  return shards;
}

struct SplitWords {
  bool train = false;
  bool held_out = false;
  bool test = false;

  explicit SplitWords(std::string name) {
    for (char& letter : name) {
      const auto byte = static_cast<unsigned char>(letter);
      letter = std::isalpha(byte) != 0 ? static_cast<char>(std::tolower(byte)) : ' ';
    }
    for (const std::string& word : split(name, ' ')) {
      train = train || word == "train" || word == "training";
      held_out = held_out || word == "val" || word == "valid" || word == "validation" || word == "dev";
      test = test || word == "test";
    }
  }
};

// By the words of their paths below `root`. Files that name no split are for training.
ShardList sort_into_splits(const std::vector<Path>& files, const Path& root) {
  ShardList shards;
  for (const Path& file : files) {
    const SplitWords words(root.empty() ? file : file.lexically_relative(root));
    if (words.held_out) shards.held_out.push_back(file);
    if (words.train || (!words.held_out && !words.test)) shards.train.push_back(file);
  }
  return shards;
}

// The .npy files beside Megatron's are its shuffled indices. Half of a pair is listed too, to be refused.
std::vector<Path> find_arrays(const Path& folder) {
  std::vector<Path> files = visible_entries(folder);
  const bool is_megatron = std::ranges::count(files, Path(".idx"), &Path::extension) > 0;
  std::erase_if(files, [is_megatron](const Path& file) {
    return is_megatron ? file.extension() != ".bin" && file.extension() != ".idx" : file.extension() != ".npy";
  });
  return as_token_files(files);
}

// One set's shards differ only in their numbers, unlike tokens.npy and mask.npy.
void require_numbered_alike(const std::vector<Path>& files, const Path& folder) {
  std::set<std::string> patterns;
  for (const Path& file : files) {
    std::string pattern;
    for (const char letter : file.filename().string()) {
      const bool is_digit = letter >= '0' && letter <= '9';
      if (!is_digit || !pattern.ends_with('*')) pattern += is_digit ? '*' : letter;
    }
    patterns.insert(pattern);
  }
  require_one_data_set(patterns, folder);
}

// NumPy's and Megatron's files, in the folder or else in its train/ and val/.
ShardList find_array_shards(const Path& folder) {
  std::vector<Path> files = find_arrays(folder);
  for (const Path& entry : files.empty() ? visible_entries(folder) : std::vector<Path>{}) {
    const SplitWords words(entry.filename());
    if (std::error_code unreadable; (words.train || words.held_out) && is_directory(entry, unreadable)) {
      std::ranges::copy(find_arrays(entry), std::back_inserter(files));
    }
  }
  ShardList shards = sort_into_splits(files, folder);
  require_numbered_alike(shards.train, folder);
  require_numbered_alike(shards.held_out, folder);
  return shards;
}

ShardList checked_to_be_apart(ShardList shards) {
  for (const Path& file : shards.held_out) {
    require(std::ranges::count(shards.train, file) == 0, "cannot tell from its name whether ", file,
            " is for training");
  }
  return shards;
}

}  // namespace

ShardList ShardList::of_folder(const Path& folder) {
  require(!is_half_filled(folder), folder, " is unfinished, since the command that wrote it was killed; run it again");
  const ShardList llmc{.train = find_llmc_shards(folder, "train"), .held_out = find_llmc_shards(folder, "val")};
  return checked_to_be_apart(llmc.train.empty() && llmc.held_out.empty() ? find_array_shards(folder) : llmc);
}

ShardList ShardList::of_pattern(const Path& pattern) {
  Path root = pattern.parent_path();
  while (has_wildcard(root)) root = root.parent_path();
  return checked_to_be_apart(sort_into_splits(find_matches(pattern), root));
}

std::vector<Path> shards_to_evaluate(const Path& pattern) {
  const std::vector<Path> held_out = ShardList::of_pattern(pattern).held_out;
  return held_out.empty() ? find_matches(pattern) : held_out;
}

bool is_shard_pattern(const Path& path) {
  std::error_code unreadable;
  return has_wildcard(path) && !std::filesystem::exists(resolve_megatron_prefix(path), unreadable);
}

}  // namespace depthroute
