#include "data/prepare/passages.h"

namespace depthroute {

std::optional<Passage> PassageReader::next() {
  const bool starts_document = position_ == document_end_ || position_ == boundary_;
  while (position_ == document_end_) {
    if (next_document_ == spool_->documents()) return std::nullopt;
    const Spool::Document document = spool_->document(next_document_++);
    boundary_ = plan_->boundary(document);
    document_end_ = document.end;
    domain_ = document.domain;
  }
  const bool held_out = position_ >= boundary_;
  const int64_t end = held_out ? document_end_ : boundary_;
  const std::string_view text = spool_->piece(position_, end, kLongestPassage);
  position_ += std::ssize(text);
  return Passage{.text = std::string(text),
                 .document = next_document_ - 1,
                 .domain = domain_,
                 .held_out = held_out,
                 .starts_document = starts_document,
                 .ends_document = position_ == end};
}

}  // namespace depthroute
