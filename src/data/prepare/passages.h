#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "data/prepare/split_plan.h"
#include "data/prepare/spool.h"

namespace depthroute {

// A document, or part of a long one, that lies on one side of the split.
struct Passage {
  std::string text;
  int64_t document = 0;
  int64_t domain = 0;
  bool held_out = false;
  bool starts_document = false;
  bool ends_document = false;
};

// Walks the whole spool in order. The two sides of a document that the split cuts count as two documents.
class PassageReader {
 public:
  static constexpr int64_t kLongestPassage = 1 << 20;

  PassageReader(Spool& spool, const SplitPlan& plan) : spool_(&spool), plan_(&plan) {}

  std::optional<Passage> next();

 private:
  Spool* spool_;
  const SplitPlan* plan_;
  int64_t next_document_ = 0;
  int64_t position_ = 0;
  int64_t boundary_ = 0;
  int64_t document_end_ = 0;
  int64_t domain_ = 0;
};

}  // namespace depthroute
