#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_stamp.h"
#include "base/files.h"
#include "data/corpus/tally.h"

namespace depthroute {

struct CorpusFile {
  Path path;
  int64_t bytes = 0;  // 0 for a pipe
  // The user named it, so it must be read. One found in a folder may be something else than text.
  bool named = false;
  bool on_hub = false;  // and `path` is an hf:// address
  std::string domain = {};
  std::string input = {};               // as the user typed it
  std::optional<FileStamp> stamp = {};  // of a regular file on disk, when it was listed
};

struct FileFilter {
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  std::optional<std::string> subset = {};  // of a data set on the Hub
  std::optional<std::string> split = {};
};

// The inputs in the order given, with each folder or data set on the Hub replaced by its files, sorted. Symbolic links
// are followed, and a file or folder that is reached twice counts once. Validation and test files are left out.
std::vector<CorpusFile> list_corpus_files(const std::vector<std::string>& inputs, const FileFilter& filter,
                                          Tally& tally, bool domain_per_input = false);

// A label as the name of a domain: in NFC, so that its Unicode form makes no difference, and fit for a table.
std::string domain_name(std::string_view label);

}  // namespace depthroute
