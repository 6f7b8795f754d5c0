#include "data/corpus/file_names.h"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <string_view>

namespace depthroute {
namespace {

std::string in_lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

// `datasets` keeps the results of map, filter and shuffle beside the table, under a fingerprint of 16 hex digits.
bool is_named_as_map_cache(std::string_view name) {
  constexpr std::string_view kStart = "cache-";
  return name.starts_with(kStart) && name.ends_with(".arrow") &&
         name.find_first_not_of("0123456789abcdef", kStart.size()) == kStart.size() + 16;
}

}  // namespace

bool is_named_as_compressed(const Path& path) {
  return is_one_of(in_lower_case(path.extension()), {".gz", ".xz", ".zst", ".zstd"});
}

std::string extension_of(const Path& path) {
  return is_named_as_compressed(path) ? extension_of(path.stem()) : in_lower_case(path.extension());
}

Path without_extension(const Path& path) {
  const Path shorter = Path(path).replace_extension();
  return is_named_as_compressed(path) ? without_extension(shorter) : shorter;
}

bool is_named_as_parquet(const Path& path) { return in_lower_case(path.extension()) == ".parquet"; }

bool is_named_as_arrow(const Path& path) {
  return is_one_of(in_lower_case(path.extension()), {".arrow", ".arrows", ".feather"});
}

bool is_named_as_csv(const Path& path) { return is_one_of(extension_of(path), {".csv", ".tsv"}); }

bool is_named_as_json_lines(const Path& path) {
  return is_one_of(extension_of(path), {".jsonl", ".ndjson", ".jsonlines"});
}

bool is_named_as_corpus(const Path& path) {
  return is_named_as_parquet(path) || is_named_as_arrow(path) || is_named_as_csv(path) ||
         is_named_as_json_lines(path) || extension_of(path) == ".txt" ||
         (extension_of(path) == ".json" && is_named_as_compressed(path));
}

bool is_named_as_code(const Path& path) {
  return is_one_of(extension_of(path), {".py",  ".ipynb", ".sh", ".c",  ".cc",   ".cpp",  ".cu",    ".h",     ".hpp",
                                        ".js",  ".ts",    ".rs", ".go", ".java", ".kt",   ".scala", ".swift", ".rb",
                                        ".php", ".lua",   ".r",  ".jl", ".m",    ".yaml", ".yml",   ".toml",  ".cfg"});
}

bool is_named_as_paperwork(const Path& path) {
  const std::string name = in_lower_case(path.filename());
  return is_one_of(name.substr(0, name.find_first_of(".-_")),
                   {"readme", "license", "licence", "copying", "notice", "citation"});
}

bool is_named_as_bookkeeping(const Path& path) {
  const std::string name = path.filename();
  return is_one_of(name, {"_SUCCESS", "_metadata", "_common_metadata", "_temporary", "_spark_metadata",
                          "dataset_info.json", "dataset_dict.json"}) ||
         name.starts_with("_committed_") || name.starts_with("_started_") || is_named_as_map_cache(name);
}

}  // namespace depthroute
