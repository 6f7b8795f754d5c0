#include "base/hub.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "base/error.h"
#include "base/model_files.h"
#include "base/progress.h"
#include "base/python_script.h"
#include "base/strings.h"

namespace depthroute {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kScheme = "hf://";
constexpr std::string_view kDataSetScheme = "hf://datasets/";

bool is_word(const std::string& part) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  return !part.empty() && part[0] != '.' && part[0] != '-' && std::ranges::all_of(part, is_allowed);
}

bool is_named_like_a_file(const std::string& repo) {
  constexpr std::array kEndings{".json",  ".jsonl", ".txt", ".parquet", ".csv",         ".tsv",
                                ".arrow", ".gz",    ".xz",  ".zst",     ".safetensors", ".bin"};
  return std::ranges::any_of(kEndings, [&repo](const char* ending) { return repo.ends_with(ending); });
}

// Keeps `name` only if the user can have meant the Hub.
std::optional<HubName> unless_local(HubName name, const std::string& typed, std::string_view scheme) {
  const std::vector<std::string> parts = split(name.repo, '/');
  const bool is_valid = parts.size() <= 2 && std::ranges::all_of(parts, is_word) && !name.revision.empty() &&
                        (parts.size() == 2 || scheme == kScheme);
  if (typed.starts_with(kScheme)) {
    require(is_valid && typed.starts_with(scheme), typed, ": expected ", scheme, "OWNER/NAME");
    name.error_prefix = typed + ": ";
    return name;
  }
  std::error_code unreadable;
  const bool is_absent = fs::symlink_status(typed, unreadable).type() == fs::file_type::not_found;
  if (!is_valid || !is_absent || is_named_like_a_file(name.repo)) return std::nullopt;
  if (parts.size() == 2 && fs::is_directory(parts[0], unreadable)) {
    if (fs::exists(name.repo, unreadable)) return std::nullopt;
    std::vector<std::string> neighbours;
    for (const Path& entry : list_folder(parts[0])) neighbours.push_back(entry);
    fail(typed, ": no such file or folder; ", neighbours.empty() ? "is it yet to be made?" : suggest(typed, neighbours),
         " (for the Hub's, write ", scheme, typed, ")");
  }
  name.error_prefix = typed + ": no such file or folder, and ";
  return name;
}

std::string without(std::string_view prefix, const std::string& text) {
  return text.starts_with(prefix) ? text.substr(prefix.size()) : text;
}

// Shows the progress that the script reports.
Path download(PythonScript& script, const HubName& name, const char* part) {
  Json others = kOtherCompanions;
  for (const char* pattern : kVocabularyFiles) others.push_back(pattern);
  others.push_back(kAdapterConfigFile);
  script.send({{"repo", name.repo},
               {"revision", name.revision},
               {"error_prefix", name.error_prefix},
               {"part", part},
               {"tokenizer_companions", kTokenizerCompanions},
               {"other_companions", others}});
  std::optional<Progress> progress;
  int64_t total = 0;
  int64_t done = 0;
  Path folder;
  for (std::string message; script.receive(message);) {
    const Json reply = parse_json(message, name.repo);
    if (reply.contains("folder")) {
      folder = reply.at("folder").get<std::string>();
      continue;
    }
    if (!progress) notify(concat("downloading the weights of ", name.repo, " from the Hub"));
    done = std::max(done, reply.at("done").get<int64_t>());
    // The total grows as shards begin.
    if (reply.at("total").get<int64_t>() > total) {
      total = reply.at("total").get<int64_t>();
      progress.emplace("downloading", total, done);
    }
    progress->update(done, concat(format_bytes(done), " of ", format_bytes(total)));
  }
  return folder;
}

}  // namespace

std::optional<HubName> HubName::of_model(const std::string& typed) {
  const std::string text = without(kScheme, typed);
  const size_t at = text.find('@');
  HubName name{.repo = text.substr(0, at)};
  if (at != std::string::npos) name.revision = text.substr(at + 1);
  return unless_local(name, typed, kScheme);
}

std::optional<HubName> HubName::of_data_set(const std::string& typed) {
  const std::string text = without(kDataSetScheme, typed);
  size_t end = std::min(text.find_first_of("/@", text.find('/') + 1), text.size());
  HubName name{.repo = text.substr(0, end)};
  if (end < text.size() && text[end] == '@') {
    const size_t start = ++end;
    // refs/pr/1 and refs/convert/parquet have slashes of their own.
    const int names = text.compare(start, 5, "refs/") == 0 ? 3 : 1;
    for (int count = 0; count < names; ++count) end = std::min(text.find('/', count == 0 ? end : end + 1), text.size());
    name.revision = text.substr(start, end - start);
  }
  if (end < text.size()) name.path = text.substr(end + 1);
  return unless_local(name, typed, kDataSetScheme);
}

Path local_or_downloaded(const Path& model, ModelFiles files, const std::function<void(const Path&)>& check) {
  std::optional<HubName> name = HubName::of_model(model);
  if (!name) return model;
  PythonScript script("hub_model", name->error_prefix + "looking on the Hub");
  if (files != ModelFiles::all) return download(script, *name, files == ModelFiles::config ? "config" : "tokenizer");
  const Path folder = download(script, *name, "all_but_weights");
  if (check) check(folder);
  // The branch may move meanwhile.
  name->revision = folder.filename();
  return download(script, *name, "weights");
}

std::optional<std::string> cached_commit(const HubName& model, const Path& folder) {
  const Path parent = folder.parent_path();
  const std::string cached_name = "models--" + join(split(model.repo, '/'), "--");
  if (parent.filename() != "snapshots" || parent.parent_path().filename() != cached_name) return std::nullopt;
  return folder.filename();
}

}  // namespace depthroute
