#include "data/tokens/megatron.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "base/placeholder.h"
#include "base/progress.h"
#include "data/tokens/headerless.h"

namespace depthroute {
namespace {

constexpr std::string_view kIndexMagic{"MMIDIDX\0\0", 9};

Path index_beside(const Path& path) { return Path(path).replace_extension(".idx"); }

bool is_present(const Path& path) {
  std::error_code unreadable;  // reported by whichever reader comes next
  return std::filesystem::exists(std::filesystem::symlink_status(path, unreadable));
}

// After the magic string: a version, the type's code, and the counts of sequences and of document bounds. Then come
// each sequence's length in tokens, each one's offset in bytes, and each bound as the number of a sequence.
class MegatronIndex {
 public:
  explicit MegatronIndex(const Path& path) : file_(path) {
    const std::string start = file_.read_at_most(0, 64);
    require_not_placeholder(start, path.string());
    require(!start.starts_with("TNTIDX"), path,
            " is in Megatron's old lazy or cached format; preprocess the text again with --dataset-impl mmap");
    require(start.starts_with(kIndexMagic.substr(0, start.size())), path, " is not a Megatron index");
    require(start.size() >= kLengthsAt, path, " is truncated: it ends inside its header");
    const auto version = number<uint64_t>(kVersionAt);
    require(version == 1, path, " has Megatron index version ", version, "; this release reads version 1");
    sequences_ = number<uint64_t>(kCountsAt);
    bounds_ = number<uint64_t>(kCountsAt + sizeof(uint64_t));
    require(std::max(sequences_, bounds_) <= file_.size() && size() <= file_.size(), path,
            " is truncated, or is not Megatron's: it is too short for the sequences and documents that it counts");
    require(file_.size() == size(), path, " is longer than its header says: it is damaged, or is of multimodal data");
  }

  TokenLayout layout() const {
    TokenLayout found = token_type();
    constexpr size_t kBlock = size_t{1} << 16U;
    for (size_t first = 0; first < sequences_; first += kBlock) {
      const size_t count = std::min(kBlock, sequences_ - first);
      const auto lengths = numbers<int32_t>(kLengthsAt + (first * sizeof(int32_t)), count);
      const auto offsets = numbers<uint64_t>(offsets_at() + (first * sizeof(uint64_t)), count);
      for (size_t index = 0; index < count; ++index) {
        if (lengths[index] < 0 || offsets[index] != found.tokens * found.token_bytes) {
          fail(file_.path(), " is damaged at sequence ", first + index, ": its length or its offset is wrong");
        }
        found.tokens += static_cast<size_t>(lengths[index]);
      }
    }
    return found;
  }

  // Where the first few documents begin in the .bin, which has `bytes`, and where the last of those ends.
  std::set<size_t> first_bounds(size_t bytes) const {
    constexpr size_t kEnough = 100;
    std::set<size_t> offsets;
    for (const uint64_t sequence : numbers<uint64_t>(bounds_at(), std::min(bounds_, kEnough))) {
      require(sequence <= sequences_, file_.path(), " is damaged: a document lies past the last sequence");
      offsets.insert(sequence == sequences_ ? bytes : number<uint64_t>(offsets_at() + (sequence * sizeof(uint64_t))));
    }
    return offsets;
  }

 private:
  static constexpr size_t kVersionAt = 9;
  static constexpr size_t kTypeAt = 17;
  static constexpr size_t kCountsAt = 18;
  static constexpr size_t kLengthsAt = 34;
  size_t offsets_at() const { return kLengthsAt + (sequences_ * sizeof(int32_t)); }
  size_t bounds_at() const { return offsets_at() + (sequences_ * sizeof(uint64_t)); }
  size_t size() const { return bounds_at() + (bounds_ * sizeof(uint64_t)); }

  template <typename Number>
  std::vector<Number> numbers(size_t offset, size_t count) const {
    std::vector<Number> values(count);
    file_.read(offset, std::as_writable_bytes(std::span(values)));
    return values;
  }

  template <typename Number>
  Number number(size_t offset) const {
    return numbers<Number>(offset, 1).front();
  }

  // The codes of DType in Megatron-LM's indexed_dataset.py. 6 and 7 are floats.
  TokenLayout token_type() const {
    const int code = number<uint8_t>(kTypeAt);
    const auto of = [](size_t bytes, bool is_signed) { return TokenLayout{0, 0, bytes, is_signed}; };
    if (code == 1 || code == 8) return of(code == 1 ? sizeof(uint8_t) : sizeof(uint16_t), false);
    require(code >= 2 && code <= 5, file_.path(), " gives the type code ", code,
            ", which is not one of Megatron's integers (1 to 5, and 8)");
    return of(size_t{1} << (code - 2), true);  // int8 to int64
  }

  InputFile file_;
  size_t sequences_ = 0;
  size_t bounds_ = 0;
};

// Megatron's preprocessing adds an end token only on request, and a run sees nothing but the tokens.
void warn_of_unmarked_documents(const InputFile& file, const std::set<size_t>& bounds, size_t token_bytes) {
  std::set<std::string> first_tokens;
  std::set<std::string> last_tokens;
  for (const size_t bound : bounds) {
    if (bound != *bounds.rbegin()) first_tokens.insert(file.read_at_most(bound, token_bytes));
    if (bound != *bounds.begin()) last_tokens.insert(file.read_at_most(bound - token_bytes, token_bytes));
  }
  if (first_tokens.size() <= 1 || last_tokens.size() <= 1) return;
  warn(concat("the documents of ", file.path(),
              " have no end token, so they run together and cannot be masked; Megatron's --append-eod adds one"));
}

}  // namespace

Path resolve_megatron_prefix(const Path& path) {
  Path tokens = path.native() + ".bin";
  std::error_code unreadable;
  // Megatron keeps its caches in a folder that has the prefix for a name.
  if (is_present(index_beside(tokens)) && !std::filesystem::is_regular_file(path, unreadable)) return tokens;
  if (!is_present(path)) return is_present(tokens) ? tokens : path;
  return path.extension() == ".idx" ? Path(path).replace_extension(".bin") : path;
}

bool has_megatron_index(const Path& path) {
  if (path.extension() != ".bin" || !is_present(index_beside(path))) return false;
  // nanoGPT's files need no index, so another program's beside them does no harm.
  return !is_named_like_nanogpt(path) || InputFile(index_beside(path)).read_at_most(0, 9) == kIndexMagic;
}

TokenLayout megatron_layout(const InputFile& file) {
  const MegatronIndex index(index_beside(file.path()));
  const TokenLayout layout = checked_against_size(index.layout(), file, "its .idx");
  warn_of_unmarked_documents(file, index.first_bounds(file.size()), layout.token_bytes);
  return layout;
}

}  // namespace depthroute
