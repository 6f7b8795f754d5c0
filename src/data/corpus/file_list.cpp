#include "data/corpus/file_list.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/file_error.h"
#include "base/strings.h"
#include "data/corpus/file_names.h"
#include "data/corpus/glob.h"
#include "data/corpus/hub_files.h"
#include "data/corpus/saved_dataset.h"
#include "data/corpus/splits.h"
#include "text/characters.h"
#include "text/normalizer.h"

namespace depthroute {
namespace {

namespace fs = std::filesystem;

bool any_matches(const std::vector<Glob>& globs, const Path& path) {
  return std::ranges::any_of(globs, [&path](const Glob& glob) { return glob.matches(path); });
}

// A pattern that matches a folder covers what is in it.
bool any_covers(const std::vector<Glob>& globs, const Path& path) {
  return !path.empty() && (any_matches(globs, path) || any_covers(globs, path.parent_path()));
}

Path last_name(const std::string& input) {
  const Path path = Path(input).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename();
}

// "books" for data/books/ and for books.jsonl.gz.
std::string short_name(const std::string& input) {
  std::error_code unreadable;
  return fs::is_regular_file(input, unreadable) ? without_extension(last_name(input)) : last_name(input);
}

// Where the short names of two inputs are alike, they go by their whole ones.
std::vector<std::string> name_domains(const std::vector<std::string>& inputs) {
  std::vector<std::string> names(inputs.size());
  std::ranges::transform(inputs, names.begin(), short_name);
  const std::multiset<std::string> taken(names.begin(), names.end());
  for (size_t index = 0; index < names.size(); ++index) {
    if (names[index].empty() || taken.count(names[index]) > 1) names[index] = inputs[index];
  }
  return names;
}

bool is_hidden(const Path& name) { return name.native().starts_with('.') && name != "." && name != ".."; }

// The folders above `root` do not count: the Hub's cache is hidden, and all links.
bool leads_into_hiding(const Path& link, const Path& root) {
  std::error_code broken;
  return fs::is_symlink(link, broken) &&
         std::ranges::any_of(fs::canonical(link, broken).lexically_relative(root), is_hidden);
}

class Walker {
 public:
  Walker(const FileFilter& filter, Tally& tally)
      : filter_(&filter),
        include_(filter.include.begin(), filter.include.end()),
        exclude_(filter.exclude.begin(), filter.exclude.end()),
        tally_(&tally) {}

  std::vector<CorpusFile> list_input(const Path& path) {
    struct stat status{};
    if (path != "-" && stat(path.c_str(), &status) != 0) fail_to("read", path);
    if (any_matches(exclude_, path.filename())) {
      tally_->add("skipped by --exclude", path);
    } else if (S_ISDIR(status.st_mode)) {
      root_ = fs::canonical(path);
      hidden_link_.reset();
      add_folder(path, Path(), status, include_.empty());
      if (files_.empty()) tally_->add("skipped as a folder with no file to read", path);
      keep_one_split(path);
      if (hidden_link_ && std::ranges::all_of(files_, is_named_as_paperwork, &CorpusFile::path)) {
        fail(path, " holds no corpus of its own, and ", *hidden_link_,
             " leads into a hidden folder; name it as an INPUT to read it");
      }
    } else {
      add_file(path, status, /*named=*/true);
    }
    return std::exchange(files_, {});
  }

  std::vector<CorpusFile> list_data_set(const HubName& name) {
    for (HubFile& found : list_hub_files(name, *filter_)) {
      const Path& path = found.path_in_repo;
      if (is_named_as_bookkeeping(path) && path != name.path) continue;
      if (any_covers(exclude_, path) || !(include_.empty() || any_covers(include_, path))) continue;
      if (seen_on_hub_.insert(found.file.path).second) files_.push_back(std::move(found.file));
    }
    used_split_ = true;
    return std::exchange(files_, {});
  }

  // Whether there was any split to choose.
  bool used_split() const { return used_split_; }

 private:
  using Identity = std::pair<dev_t, ino_t>;

  void add_file(const Path& path, const struct stat& status, bool named) {
    if (!seen_files_.emplace(status.st_dev, status.st_ino).second) return tally_->add(kAlreadyRead, path);
    files_.push_back({.path = path, .named = named});
    if (!S_ISREG(status.st_mode)) return;
    files_.back().bytes = status.st_size;
    files_.back().stamp = FileStamp::of(status);
  }

  // Patterns see only `relative`, the path below the input, so that where a corpus lies cannot matter.
  void add_folder(const Path& folder, const Path& relative, const struct stat& status, bool included) {
    if (!seen_folders_.emplace(Identity(status.st_dev, status.st_ino), included).second)
      return tally_->add(kAlreadyRead, folder);
    for (const Path& entry : without_saved_state(list_folder(folder), *tally_)) {
      const Path below = relative / entry.filename();
      if (!any_matches(exclude_, below)) add_entry(entry, below, included || any_matches(include_, below));
    }
  }

  void add_entry(const Path& path, const Path& relative, bool included) {
    if (is_named_as_bookkeeping(path)) return;
    require(path.filename() != "_delta_log", path.parent_path(),
            " is a Delta table, whose folder keeps the rows of old versions too; export it as Parquet");
    struct stat status{};
    const bool exists = stat(path.c_str(), &status) == 0;
    if (!exists && errno != ENOENT && errno != ELOOP) fail_to("read", path);
    if (!included && !S_ISDIR(status.st_mode)) return;
    if (is_hidden(path.filename())) {
      tally_->add("skipped as hidden", path);
    } else if (leads_into_hiding(path, root_)) {
      tally_->add("skipped as a link to something hidden (name it as an INPUT to read it)", path);
      hidden_link_ = path;
    } else if (S_ISDIR(status.st_mode)) {
      add_folder(path, relative, status, included);
    } else if (S_ISREG(status.st_mode)) {
      add_file(path, status, /*named=*/false);
    } else {
      require(exists || !is_named_as_corpus(path), path,
              " is a broken link; restore its file, or leave it out with --exclude");
      tally_->add(exists ? "skipped as not a regular file" : "skipped as a broken link", path);
    }
  }

  void keep_one_split(const Path& folder) {
    std::vector<Path> paths;
    paths.reserve(files_.size());
    for (const CorpusFile& file : files_) paths.push_back(file.path.lexically_relative(folder));
    const LocalSplits splits(paths);
    const std::optional<std::string>& wanted = filter_->split;
    std::vector<CorpusFile> kept;
    for (size_t index = 0; index < paths.size(); ++index) {
      const Path& path = files_[index].path;
      used_split_ = used_split_ || !splits.of(index).empty();
      if (wanted ? splits.is_in(index, *wanted) : !splits.is_held_back(index)) {
        kept.push_back(std::move(files_[index]));
        continue;
      }
      require(wanted || splits.has("train"), path, " is named like a ", splits.of(index),
              " split, but no file beside it "
              "like a training split; give --split train to leave such files out, or --split all to read them");
      tally_->add(concat("left out as not of the ", wanted.value_or("train"), " split (see --split)"), path);
      if (struct stat status{}; stat(path.c_str(), &status) == 0) seen_files_.erase({status.st_dev, status.st_ino});
    }
    require(!kept.empty() || paths.empty(), folder, " has no files of the split '", wanted.value_or("train"),
            "'; for a folder, --split is train, validation, test or all");
    files_ = std::move(kept);
  }

  static constexpr const char* kAlreadyRead = "skipped as already read, by this or another name";

  const FileFilter* filter_;
  std::vector<Glob> include_;
  std::vector<Glob> exclude_;
  Tally* tally_;
  std::set<Identity> seen_files_;
  // With whether --include covered it: one that was passed over may be wanted under another name.
  std::set<std::pair<Identity, bool>> seen_folders_;
  std::set<Path> seen_on_hub_;
  bool used_split_ = false;
  // Of the input at hand.
  Path root_;
  std::optional<Path> hidden_link_;
  std::vector<CorpusFile> files_;
};

void check_filter(const std::vector<std::string>& inputs, const FileFilter& filter) {
  bool has_hub = false;
  bool has_folder = false;
  for (const std::string& input : inputs) {
    has_hub = has_hub || HubName::of_data_set(input);
    if (std::error_code unreadable; !fs::is_directory(input, unreadable)) continue;
    has_folder = true;
    const std::string prefix = (Path(input).lexically_normal() / "").string();
    for (const std::string& pattern : filter.exclude) {
      const std::string plain = Path(pattern).lexically_normal();
      std::error_code absent;
      if (plain.size() <= prefix.size() || !plain.starts_with(prefix) ||
          fs::exists(Path(input) / last_name(input), absent))
        continue;
      fail("--exclude '", pattern, "' matches nothing, since patterns see only the path below ", input, "; write '",
           plain.substr(prefix.size()), "'");
    }
  }
  require(has_hub || !filter.subset,
          "--subset applies only to a data set on the Hub; name the subset's folder instead");
  require(has_hub || has_folder || filter.include.empty(), "--include chooses within a folder, and no INPUT is one");
}

}  // namespace

std::vector<CorpusFile> list_corpus_files(const std::vector<std::string>& inputs, const FileFilter& filter,
                                          Tally& tally, bool domain_per_input) {
  check_filter(inputs, filter);
  const std::vector<std::string> domains = name_domains(inputs);
  // The shell makes set/* into inputs of every split.
  std::vector<Path> names(inputs.size());
  std::ranges::transform(inputs, names.begin(), last_name);
  const LocalSplits splits(names);
  const bool mixes_splits = splits.has("train") && (splits.has("validation") || splits.has("test"));

  Walker walker(filter, tally);
  std::vector<CorpusFile> files;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const std::string& input = inputs[index];
    const std::optional<HubName> name = HubName::of_data_set(input);
    if (mixes_splits && filter.split && !splits.of(index).empty() && !splits.is_in(index, *filter.split)) {
      tally.add(concat("left out as not of the ", *filter.split, " split"), input);
      continue;
    }
    for (CorpusFile& file : name ? walker.list_data_set(*name) : walker.list_input(input)) {
      require(!mixes_splits || filter.split || !splits.is_held_back(index), input, " is named like a ",
              splits.of(index),
              " split, beside a training split; give --split train to leave it out, or --split all to read it");
      file.input = input;
      if (domain_per_input) file.domain = domain_name(domains[index]);
      files.push_back(std::move(file));
    }
  }
  require(!filter.split || mixes_splits || walker.used_split(),
          "--split has nothing to choose from: no file's name tells of a split");
  return files;
}

std::string domain_name(std::string_view label) {
  static const text::Normalizer kNfc{.steps = {text::Normalizer::UnicodeForm{.compose = true, .compatibility = false}}};
  std::string name = kNfc.apply(text::as_valid_text(label));
  std::ranges::replace_if(name, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, ' ');
  return trim(name).empty() ? "(none)" : std::string(trim(name));
}

}  // namespace depthroute
