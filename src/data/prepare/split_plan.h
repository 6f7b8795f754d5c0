#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/prepare/spool.h"

namespace depthroute {

// Decides which text is held out: about `fraction` of the bytes, in whole documents chosen by a hash of their content.
// If one document is nearly the whole corpus, its end is held out instead.
class SplitPlan {
 public:
  // `fraction` is from 0 to 0.5.
  SplitPlan(Spool& spool, double fraction, uint64_t seed);

  // Where a document's held-out text starts: at its end for a training document, at its beginning for a held-out one.
  int64_t boundary(Spool& spool, const Spool::Document& document) const;
  bool cuts_a_document() const { return cut_bucket_.has_value(); }

 private:
  size_t bucket_of(const Spool::Document& document) const;
  void choose_buckets(const std::vector<int64_t>& bytes, double target);

  double fraction_;
  uint64_t key_;
  // Documents are dealt into a fixed number of buckets by hash, so memory does not grow with the corpus.
  std::vector<bool> held_out_;
  std::optional<size_t> cut_bucket_;
};

}  // namespace depthroute
