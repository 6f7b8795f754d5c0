#include "data/tokens/npy.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

namespace depthroute {
namespace {

// The header is a Python dictionary: {'descr': '<u2', 'fortran_order': False, 'shape': (3, 4), }
class NpyHeader {
 public:
  NpyHeader(std::string text, const Path& path) : text_(std::move(text)), path_(&path) {
    std::ranges::replace(text_, '"', '\'');
    std::erase(text_, ' ');
  }

  // The type's code, such as <u2.
  std::string type() const {
    require(!after("descr").starts_with('['), *path_, " holds records, not token ids; save one array of integers");
    return std::string(enclosed("descr", '\'', '\''));
  }

  bool is_fortran_order() const {
    const std::string_view value = after("fortran_order");
    if (!value.starts_with("True") && !value.starts_with("False")) fail_as_damaged("fortran_order");
    return value.starts_with("True");
  }

  std::vector<int64_t> shape() const {
    std::vector<int64_t> sizes;
    for (std::string& part : split(enclosed("shape", '(', ')'), ',')) {
      if (part.empty()) continue;
      if (part.ends_with('L')) part.pop_back();  // Python 2's long integers
      const std::optional<int64_t> size = parse_integer(part);
      if (!size || *size < 0) fail_as_damaged("shape");
      sizes.push_back(*size);
    }
    return sizes;
  }

  [[noreturn]] void fail_as_damaged(std::string_view key) const {
    fail(*path_, " is damaged: its NumPy header has no valid '", key, "'");
  }

 private:
  std::string_view after(std::string_view key) const {
    const std::string label = concat("'", key, "':");
    const size_t at = text_.find(label);
    if (at == std::string::npos) fail_as_damaged(key);
    return std::string_view(text_).substr(at + label.size());
  }

  std::string_view enclosed(std::string_view key, char open, char close) const {
    const std::string_view value = after(key);
    const size_t end = value.find(close, 1);
    if (!value.starts_with(open) || end == std::string_view::npos) fail_as_damaged(key);
    return value.substr(1, end - 1);
  }

  std::string text_;
  const Path* path_;
};

void require_integers(const std::string& type, const Path& path) {
  require(type != "|O", path,
          " holds pickled Python objects, which are never opened; join the documents with numpy.concatenate and save "
          "that");
  const auto has = [&type](size_t at, std::string_view choices) { return choices.find(type[at]) != std::string::npos; };
  require(type.size() == 3 && has(0, "<>|=") && has(1, "iu") && has(2, "1248"), path, " holds values of NumPy's type '",
          type.substr(0, 20), "', but token ids are integers; convert them with astype('uint32')");
  require(type[0] != '>', path, " holds big-endian integers; convert them with astype('<u4')");
}

}  // namespace

TokenLayout npy_layout(std::string_view start, const InputFile& file) {
  const Path& path = file.path();
  // After the magic string come two bytes of version, and the header's length in two bytes or, from version 2, four.
  constexpr size_t kLengthAt = kNpyMagic.size() + 2;
  require(start.size() >= kLengthAt + 4, path, " is truncated: it ends inside its header");
  const int version = static_cast<unsigned char>(start[kNpyMagic.size()]);
  require(version >= 1 && version <= 3, path, " has .npy version ", version, "; this release reads versions 1 to 3");
  const size_t header_at = kLengthAt + (version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, &start[kLengthAt], header_at - kLengthAt);
  require(header_at + length <= file.size(), path, " is truncated: it ends inside its header");

  const NpyHeader header(std::string(start.substr(header_at, length)), path);
  const std::string type = header.type();
  require_integers(type, path);
  const std::vector<int64_t> shape = header.shape();
  require(shape.size() == 1 || shape.size() == 2, path, " holds an array of ", shape.size(),
          " dimensions, but tokens are a vector, or a matrix with a sequence in each row");
  int64_t tokens = shape[0];
  if (shape.size() == 2 && __builtin_mul_overflow(shape[0], shape[1], &tokens)) header.fail_as_damaged("shape");
  require(!header.is_fortran_order() || tokens == std::ranges::max(shape), path,
          " is stored column by column; save numpy.ascontiguousarray of it");
  return checked_against_size({.offset = header_at + length,
                               .tokens = static_cast<size_t>(tokens),
                               .token_bytes = static_cast<size_t>(type[2] - '0'),
                               .is_signed = type[1] == 'i'},
                              file, "its header");
}

}  // namespace depthroute
