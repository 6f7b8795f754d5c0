#include "data/corpus/file_kind.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json_row.h"
#include "base/lines.h"
#include "base/placeholder.h"
#include "base/strings.h"
#include "data/corpus/file_names.h"

namespace depthroute {
namespace {

using Layout = FileKind::Layout;

constexpr size_t kHeadBytes = size_t{32} << 10U;

struct Unsupported {
  std::string_view extensions;  // each followed by a space
  std::string_view description;
};

constexpr std::array<Unsupported, 5> kUnsupported{{
    {".xls .xlsx .ods ", "a spreadsheet (save it as CSV)"},
    {".arrow .arrows .feather ", "a compressed Arrow file (decompress it first)"},
    {".zip .tar .tgz .txz .7z .rar ", "an archive (unpack it first)"},
    {".bz2 .lzma .lz4 ", "compressed with none of gzip, xz and zstd (decompress it first)"},
    {".pdf .rtf .doc .docx .odt .epub ", "a formatted document (save it as plain text)"},
}};

// Line ends, tabs, form feeds and the escape of coloured logs are text.
bool is_control(char byte) { return byte >= 0 && byte < ' ' && (byte < '\b' || byte > '\r') && byte != '\x1b'; }

// A field of a table may have a stray zero byte, as a string in JSON may.
bool is_binary(TextReader& text, bool is_table) {
  std::string head(text.peek(kHeadBytes).substr(0, kHeadBytes));
  head += text.undecodable().substr(0, kHeadBytes - head.size());
  return (!is_table && head.find('\0') != std::string::npos) ||
         20 * std::ranges::count_if(head, is_control) > std::ssize(head) + 20;
}

// What a download that went wrong leaves in a file's place.
void require_whole(const CorpusFile& file, std::string_view head, const std::string& name) {
  require_not_placeholder(head, name);
  const Path ending = file.path.extension();
  const bool is_partial = ending == ".crdownload" || ending == ".incomplete" ||
                          ((ending == ".part" || ending == ".partial") && file.path.stem().has_extension());
  require(!is_partial, name, " is an unfinished download");
  const std::string_view start = trim(head);
  const bool is_page =
      start.starts_with("<!DOCTYPE html") || start.starts_with("<!doctype html") || start.starts_with("<html");
  require(!is_page || !is_named_as_corpus(file.path), name,
          " is a web page, perhaps in place of a download; to train on it, name it .html");
}

std::string_view first_line(TextReader& text) {
  for (size_t wanted = kHeadBytes;; wanted *= 2) {
    const std::string_view head = text.peek(wanted);
    const std::string_view content = trim(head);
    const size_t end = content.find('\n');
    if (end != std::string_view::npos || head.size() < wanted || wanted >= LineReader::kMaxLineBytes) {
      return content.substr(0, end);
    }
  }
}

// Whether the text starts with these marks, with any space between them.
bool starts_with_marks(std::string_view text, std::string_view marks) {
  for (const char mark : marks) {
    text = trim(text);
    if (!text.starts_with(mark)) return false;
    text.remove_prefix(1);
  }
  return true;
}

// As in {"key": and unlike in prose, whether or not the rest is valid.
bool starts_like_record(std::string_view head) {
  head = trim(head);
  if (!starts_with_marks(head.substr(0, head.find('\n')), "{\"")) return false;
  const size_t key_end = head.find('"', head.find('"') + 1);
  return key_end != std::string_view::npos && starts_with_marks(head.substr(key_end + 1), ":");
}

bool has_object_on_first_line(TextReader& text) {
  if (!starts_with_marks(text.peek(kHeadBytes), "{\"")) return false;
  try {
    return parse_json_row(first_line(text), text.name()).is_object();
  } catch (const InvalidJson&) {
    return false;
  }
}

}  // namespace

bool is_json_over_lines(std::string_view head) {
  return starts_with_marks(head, "[{\"") || trim(head).starts_with("{\n");
}

FileKind judge_file(const CorpusFile& file, TextReader& text) {
  const std::string extension = extension_of(file.path);
  require_whole(file, text.peek(kHeadBytes), text.name());
  // The magic number, and the first byte of a page's header.
  const bool starts_as_parquet = !file.on_hub && text.peek(kHeadBytes).starts_with("PAR1\x15");
  if (starts_as_parquet || is_named_as_parquet(file.path)) return {Layout::parquet};
  const bool starts_as_arrow = text.peek(kHeadBytes).starts_with(std::string_view("ARROW1\0\0", 8)) && !file.on_hub;
  if ((starts_as_arrow && !is_named_as_compressed(file.path)) || is_named_as_arrow(file.path)) return {Layout::arrow};
  for (const auto& [extensions, description] : kUnsupported) {
    if (!extension.empty() && extensions.find(extension + " ") != std::string_view::npos) {
      return {Layout::unsupported, std::string(description)};
    }
  }
  if (is_binary(text, is_named_as_csv(file.path))) {
    require(!is_named_as_corpus(file.path), text.name(),
            " is binary data, not text: it is damaged, or is UTF-16 and needs --encoding utf-16le");
    return {Layout::binary, "binary data (it has zero or control bytes; UTF-16 needs a byte-order mark or --encoding)"};
  }

  if (is_named_as_csv(file.path)) return {.layout = Layout::csv, .may_be_settings = !file.named};

  const std::string_view head = text.peek(kHeadBytes);
  const bool is_array = starts_with_marks(head, "[{\"");
  if (is_named_as_json_lines(file.path)) {
    return {is_json_over_lines(head) ? Layout::json_values : Layout::json_lines};
  }
  if (extension == ".json") {
    return {.layout = has_object_on_first_line(text) ? Layout::json_lines : Layout::json_values,
            .may_be_settings = !file.named};
  }
  // JSON also comes down pipes and under other names, and must not be mistaken for prose.
  if (starts_like_record(head)) return {.layout = Layout::json_lines, .may_be_settings = !file.named};
  return {is_array && file.named ? Layout::json_values : Layout::text};
}

}  // namespace depthroute
