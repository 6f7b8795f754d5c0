#include "data/token_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/placeholder.h"
#include "base/progress.h"
#include "base/random.h"
#include "base/strings.h"
#include "data/input_file.h"
#include "data/tokens/headerless.h"
#include "data/tokens/megatron.h"
#include "data/tokens/npy.h"

namespace depthroute {
namespace {

static_assert(std::endian::native == std::endian::little, "token files are little-endian");

constexpr size_t kHeaderBytes = 256 * sizeof(int32_t);
using HeaderFields = std::array<int32_t, 3>;  // magic number, version, token count; the rest is zero

struct Format {
  int32_t magic;
  int32_t version;
  size_t token_bytes;
};
constexpr Format kNarrow{20240520, 1, sizeof(uint16_t)};
constexpr Format kWide{20240801, 7, sizeof(uint32_t)};

const Format& format_for(int64_t vocabulary) { return vocabulary <= UINT16_MAX + 1 ? kNarrow : kWide; }

HeaderFields header_fields(std::string_view bytes) {
  HeaderFields fields{};
  std::memcpy(fields.data(), bytes.data(), std::min(bytes.size(), sizeof(fields)));
  return fields;
}

TokenLayout after_header(std::string_view start, const Format& format, const InputFile& file) {
  const Path& path = file.path();
  require(file.size() >= kHeaderBytes, path, " is truncated: it ends inside its header");
  const auto [magic, version, count] = header_fields(start);
  require(version == format.version, path, " has token file version ", version, "; this release reads version ",
          format.version);
  require(count >= 0, path, " is damaged: its header gives a negative token count");
  return checked_against_size({kHeaderBytes, static_cast<size_t>(count), format.token_bytes}, file, "its header");
}

TokenLayout find_tokens(const InputFile& file) {
  require(file.size() > 0, file.path(), " is empty");
  const std::string start = file.read_at_most(0, 4096);
  require_not_placeholder(start, file.path().string());
  for (const Format& format : {kNarrow, kWide}) {
    if (header_fields(start)[0] == format.magic) return after_header(start, format, file);
  }
  if (start.starts_with(kNpyMagic)) return npy_layout(start, file);
  return has_megatron_index(file.path()) ? megatron_layout(file) : headerless_layout(start, file);
}

int64_t start_of(std::span<const int64_t> ends, size_t shard) { return shard == 0 ? 0 : ends[shard - 1]; }

}  // namespace

struct TokenSequence::Shard {
  explicit Shard(const Path& path) : file(path), layout(find_tokens(file)) {}

  // Calls `visitor` with some tokens in their stored type. Wide ones count as signed, to show a stray -1 or -100.
  template <typename Visitor>
  void visit(size_t start, size_t count, const Visitor& visitor) const {
    const auto read_into = [&](auto stored) {
      file.read(layout.offset + (start * layout.token_bytes), std::as_writable_bytes(std::span(stored)));
      visitor(std::span(stored));
    };
    if (layout.token_bytes == sizeof(int64_t)) return read_into(std::vector<int64_t>(count));
    if (layout.token_bytes == sizeof(int32_t)) return read_into(std::vector<int32_t>(count));
    if (layout.token_bytes == sizeof(int16_t)) {
      return layout.is_signed ? read_into(std::vector<int16_t>(count)) : read_into(std::vector<uint16_t>(count));
    }
    return layout.is_signed ? read_into(std::vector<int8_t>(count)) : read_into(std::vector<uint8_t>(count));
  }

  // Calls `visitor` with one piece after another and its position.
  template <typename Visitor>
  void scan(const Visitor& visitor) const {
    constexpr size_t kPiece = size_t{1} << 15U;
    for (size_t start = 0; start < size(); start += kPiece) {
      visit(start, std::min(kPiece, size() - start), [&](auto piece) { visitor(piece, static_cast<int64_t>(start)); });
    }
  }

  struct Survey {
    // A sum over the tokens, each mixed with its place in the sequence, so that it does not matter where shards end.
    uint64_t hash = 0;
    uint64_t largest = 0;  // a negative id counts as huge
  };

  // One pass serves both checks of the data, however often they are made.
  Survey survey(int64_t first_position, Progress& progress) const {
    constexpr uint64_t kStride = 0x9e3779b97f4a7c15ULL;
    const std::scoped_lock lock(surveying);
    if (surveys.contains(first_position)) return surveys.at(first_position);
    Survey found;
    scan([&](auto piece, int64_t start) {
      uint64_t place = static_cast<uint64_t>(first_position + start) * kStride;
      for (const auto token : piece) {
        found.hash += scramble((place += kStride) + static_cast<uint64_t>(token));
        found.largest = std::max(found.largest, static_cast<uint64_t>(token));
      }
      progress.update(first_position + start, "");
    });
    return surveys[first_position] = found;
  }

  size_t size() const { return layout.tokens; }

  InputFile file;
  TokenLayout layout;
  mutable std::mutex surveying;
  mutable std::map<int64_t, Survey> surveys;
};

TokenSequence::TokenSequence(const std::vector<Path>& files, Path name) : name_(std::move(name)) {
  for (const Path& file : files) {
    shards_.push_back(std::make_shared<const Shard>(file));
    ends_.push_back(size() + static_cast<int64_t>(shards_.back()->size()));
  }
}

TokenSequence TokenSequence::of_domains(std::vector<Domain> domains) {
  TokenSequence whole;
  for (const Domain& domain : domains) {
    const int64_t start = whole.size();
    std::ranges::copy(domain.tokens.shards_, std::back_inserter(whole.shards_));
    for (const int64_t end : domain.tokens.ends_) whole.ends_.push_back(start + end);
  }
  whole.domains_ = std::make_shared<const std::vector<Domain>>(std::move(domains));
  return whole;
}

std::span<const Domain> TokenSequence::domains() const {
  if (!domains_) return {};
  return *domains_;
}

int64_t TokenSequence::size() const { return ends_.empty() ? 0 : ends_.back(); }

void TokenSequence::read(int64_t start, std::span<int64_t> tokens) const {
  if (start < 0 || start > size() - std::ssize(tokens)) {
    fail(name(), " has ", format_count(size()), " tokens: cannot read ", tokens.size(), " from position ", start);
  }
  while (!tokens.empty()) {
    const auto index = static_cast<size_t>(std::ranges::upper_bound(ends_, start) - ends_.begin());
    const auto left_in_shard = static_cast<size_t>(ends_[index] - start);
    const size_t count = std::min(left_in_shard, tokens.size());
    shards_[index]->visit(shards_[index]->size() - left_in_shard, count,
                          [&](auto stored) { std::ranges::copy(stored, tokens.begin()); });
    tokens = tokens.subspan(count);
    start += static_cast<int64_t>(count);
  }
}

void TokenSequence::require_below(int64_t vocabulary) const {
  Progress progress("checking the tokens", size());
  for (size_t index = 0; index < shards_.size(); ++index) {
    const auto& shard = shards_[index];
    if (shard->survey(start_of(ends_, index), progress).largest < static_cast<uint64_t>(vocabulary)) continue;
    shard->scan([&](auto piece, int64_t start) {
      const auto bad = std::ranges::find_if(piece, [vocabulary](int64_t id) { return id < 0 || id >= vocabulary; });
      if (bad == piece.end()) return;
      fail(shard->file.path(), ": token ", int64_t{*bad}, " at position ", start + (bad - piece.begin()), " is ",
           *bad < 0 ? "negative, and so " : "", "outside the vocabulary of ", vocabulary);
    });
  }
}

// Runs store this number, so it must not change between releases.
uint64_t TokenSequence::fingerprint() const {
  uint64_t sum = 0;
  Progress progress("checking the tokens", size());
  for (size_t index = 0; index < shards_.size(); ++index) {
    sum += shards_[index]->survey(start_of(ends_, index), progress).hash;
  }
  return scramble(sum + static_cast<uint64_t>(size()));
}

Path TokenSequence::name() const {
  if (!name_.empty()) return name_;
  if (shards_.empty()) return "an empty token sequence";
  const Path& first = shards_.front()->file.path();
  if (shards_.size() == 1) return first;
  return first.has_parent_path() ? first.parent_path() : ".";
}

TokenFileWriter::TokenFileWriter(const Path& path, int64_t vocabulary)
    : path_(path), file_(path), vocabulary_(vocabulary), buffer_(kHeaderBytes, '\0') {}

void TokenFileWriter::append(std::span<const int32_t> tokens) {
  require(std::ssize(tokens) <= kMaxTokens - size_, path_, " cannot hold more than ", kMaxTokens, " tokens");
  const size_t token_bytes = format_for(vocabulary_).token_bytes;
  for (const int32_t& token : tokens) {
    if (token < 0 || token >= vocabulary_)
      fail(path_, ": token ", token, " is outside the vocabulary of ", vocabulary_);
    buffer_.append(reinterpret_cast<const char*>(&token), token_bytes);
  }
  size_ += std::ssize(tokens);
  if (buffer_.size() >= size_t{1} << 20U) flush();
}

void TokenFileWriter::commit() {
  flush();
  const Format& format = format_for(vocabulary_);
  const HeaderFields fields{format.magic, format.version, static_cast<int32_t>(size_)};
  file_.write_at(0, {reinterpret_cast<const char*>(fields.data()), sizeof(fields)});
  file_.commit();
}

void TokenFileWriter::flush() {
  file_.write(buffer_);
  buffer_.clear();
}

}  // namespace depthroute
