#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"

namespace depthroute {

struct Domain;

// The tokens of one or more token files, read as one sequence. Copies are cheap.
// A file has one of llm.c's two headers, or one of the formats in tokens/: NumPy's, Megatron's, or no header.
class TokenSequence {
 public:
  TokenSequence() = default;
  // `name` is for files that their folder does not stand for.
  explicit TokenSequence(const std::vector<Path>& files, Path name = {});
  // The domains' tokens, one after another.
  static TokenSequence of_domains(std::vector<Domain> domains);

  int64_t size() const;
  void read(int64_t start, std::span<int64_t> tokens) const;
  // Fails, naming the file and the position, at the first token outside the vocabulary.
  void require_below(int64_t vocabulary) const;
  // Changes when the tokens do, wherever the files lie. The first call reads them all.
  uint64_t fingerprint() const;
  // For messages: the file, or the folder or pattern of several.
  Path name() const;
  // The named parts of a held-out split that keeps domains; otherwise empty.
  std::span<const Domain> domains() const;

 private:
  struct Shard;
  std::vector<std::shared_ptr<const Shard>> shards_;
  std::vector<int64_t> ends_;  // the position after each shard's last token
  std::shared_ptr<const std::vector<Domain>> domains_;
  Path name_;
};

struct Domain {
  std::string name;
  TokenSequence tokens;
};

// Writes one llm.c token file, of uint16 if the vocabulary allows. Without a commit, nothing appears.
class TokenFileWriter {
 public:
  // llm.c's header counts tokens in an int32.
  static constexpr int64_t kMaxTokens = INT32_MAX;

  TokenFileWriter(const Path& path, int64_t vocabulary);

  int64_t size() const { return size_; }
  void append(std::span<const int32_t> tokens);
  void commit();

 private:
  void flush();

  Path path_;
  AtomicFile file_;
  int64_t vocabulary_;
  int64_t size_ = 0;
  std::string buffer_;
};

}  // namespace depthroute
