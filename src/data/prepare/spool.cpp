#include "data/prepare/spool.h"

#include <cstring>

namespace depthroute {

void Spool::append(std::string_view text) {
  Hasher hasher = hasher_;  // a local copy stays in a register
  for (const char byte : text) {
    if (static_cast<unsigned char>(byte) > ' ') hasher.add(byte);
  }
  hasher_ = hasher;
  text_.append(text);
}

void Spool::end_document() {
  const Document document{.begin = document_begin_, .end = bytes(), .hash = hasher_.result()};
  index_.append({reinterpret_cast<const char*>(&document), sizeof(document)});
  document_begin_ = document.end;
  hasher_ = Hasher();
}

Spool::Document Spool::document(int64_t index) {
  constexpr auto kSize = static_cast<int64_t>(sizeof(Document));
  Document document{};
  std::memcpy(&document, index_.read(index * kSize, kSize).data(), kSize);
  return document;
}

}  // namespace depthroute
