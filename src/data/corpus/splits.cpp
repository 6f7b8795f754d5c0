#include "data/corpus/splits.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "base/strings.h"
#include "data/corpus/file_names.h"

namespace depthroute {
namespace {

struct Mention {
  std::string split;
  // The path up to the name that mentions the split, without that word. It is the same for a set's other splits.
  std::string shape;
  bool is_whole_name = false;
};

std::vector<std::string> words_of(std::string name) {
  for (char& letter : name) {
    const auto byte = static_cast<unsigned char>(letter);
    letter = byte >= 0x80 || std::isalpha(byte) != 0 ? static_cast<char>(std::tolower(byte)) : ' ';
  }
  std::vector<std::string> words = split(name, ' ');
  std::erase(words, "");
  return words;
}

// The first mention of validation or test, as in pre-training/test.txt, and else of training.
Mention find_mention(const Path& path) {
  // The Hub's words.
  static const std::map<std::string, std::string> kSplits{
      {"train", "train"},      {"training", "train"}, {"validation", "validation"},
      {"valid", "validation"}, {"val", "validation"}, {"dev", "validation"},
      {"test", "test"},        {"testing", "test"},   {"eval", "test"},
      {"evaluation", "test"}};
  Mention found;
  Path folder;
  for (const Path& name : path) {
    const std::vector<std::string> words = words_of(name);
    for (size_t index = 0; index < words.size(); ++index) {
      const auto known = kSplits.find(words[index]);
      if (known == kSplits.end()) continue;
      std::vector<std::string> others = words;
      others[index] = "*";
      found = {known->second, folder / join(others, " "),
               words_of(without_extension(name)) == std::vector{words[index]}};
      if (found.split != "train") return found;
    }
    folder /= name;
  }
  return found;
}

}  // namespace

// A word is no proof: the-test-of-time.txt is a book, and test/ in a source tree is more of the source.
LocalSplits::LocalSplits(const std::vector<Path>& paths) {
  std::vector<Mention> mentions;
  std::set<std::string> training_shapes;
  for (const Path& path : paths) {
    mentions.push_back(is_named_as_code(path) ? Mention{} : find_mention(path));
    if (mentions.back().split == "train") training_shapes.insert(mentions.back().shape);
  }
  const bool is_source_tree = training_shapes.empty() && std::ranges::any_of(paths, is_named_as_code);
  for (size_t index = 0; index < paths.size(); ++index) {
    const Path& path = paths[index];
    const Mention& mention = mentions[index];
    const bool holds_records = is_named_as_parquet(path) || is_named_as_arrow(path) || is_named_as_json_lines(path) ||
                               ((extension_of(path) == ".json" || is_named_as_csv(path)) && !is_source_tree);
    const bool is_meant =
        holds_records || training_shapes.contains(mention.shape) || (mention.is_whole_name && !is_source_tree);
    splits_.push_back(is_meant ? mention.split : "");
  }
  is_one_split_ = std::set(splits_.begin(), splits_.end()).size() == 1;
}

bool LocalSplits::has(const std::string& split) const { return std::ranges::count(splits_, split) > 0; }

bool LocalSplits::is_held_back(size_t index) const { return !is_one_split_ && !is_in(index, "train"); }

bool LocalSplits::is_in(size_t index, const std::string& split) const {
  return split == "all" || splits_[index] == split || (split == "train" && splits_[index].empty());
}

}  // namespace depthroute
