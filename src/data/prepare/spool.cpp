#include "data/prepare/spool.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "data/manifest.h"
#include "data/prepare/cut_point.h"
#include "data/prepare/visible_text.h"

namespace depthroute {

void Spool::append(std::string_view text) {
  Hasher hasher = hasher_;  // a local copy stays in a register
  for_each_visible_byte(text, [&](size_t at) { hasher.add(text[at]); });
  hasher_ = hasher;
  text_.append(text);
}

void Spool::end_document(const std::string& domain) {
  const Document document{
      .begin = document_begin_, .end = text_.size(), .hash = hasher_.result(), .domain = place_of(domain)};
  index_.append({reinterpret_cast<const char*>(&document), sizeof(document)});
  document_begin_ = document.end;
  hasher_ = Hasher();
}

void Spool::mark() { mark_ = {.text_bytes = text_.size(), .index_bytes = index_.size(), .domains = domains_.size()}; }

void Spool::rewind() {
  text_.truncate(mark_.text_bytes);
  index_.truncate(mark_.index_bytes);
  domains_.resize(mark_.domains);
  document_begin_ = mark_.text_bytes;
  hasher_ = Hasher();
}

int64_t Spool::place_of(const std::string& domain) {
  const auto found = std::ranges::find(domains_, domain);
  if (found != domains_.end()) return found - domains_.begin();
  if (domains_.size() == Manifest::kMostDomains) {
    throw SinkFailure(concat("there are more than ", Manifest::kMostDomains, " domains, such as '", domains_.front(),
                             "' and '", domain,
                             "'; choose a --domain-field with fewer values, or fewer inputs for --domain-per-input"));
  }
  domains_.push_back(domain);
  return std::ssize(domains_) - 1;
}

Spool::Document Spool::document(int64_t index) {
  constexpr auto kSize = static_cast<int64_t>(sizeof(Document));
  Document document{};
  std::memcpy(&document, index_.read(index * kSize, kSize).data(), kSize);
  document.end = std::min(document.end, bytes());
  return document;
}

std::string_view Spool::piece(int64_t begin, int64_t end, int64_t longest) {
  const std::string_view piece = text(begin, std::min(end, begin + longest));
  const size_t half = piece.size() / 2;
  return end - begin <= longest ? piece : piece.substr(0, half + last_word_start(piece.substr(half)));
}

void Spool::show_only(int64_t bytes) {
  shown_bytes_ = bytes;
  shown_documents_ = INT64_MAX;
  const auto indices = std::views::iota(int64_t{0}, documents());
  shown_documents_ =
      std::ranges::partition_point(indices, [&](int64_t index) { return document(index).begin < bytes; }) -
      indices.begin();
}

}  // namespace depthroute
