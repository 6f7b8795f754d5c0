#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace depthroute {

// Where a JSON record or a table's row keeps what. A dot leads into a nested record: "meta.source".
struct RecordFields {
  std::string text = "text";
  std::optional<std::string> domain = {};
};

// What is missing or null is empty.
struct Record {
  std::string_view text;
  std::string_view domain;
};

// Reads one row of JSON after another.
class JsonRecordParser {
 public:
  explicit JsonRecordParser(const RecordFields& fields) : fields_(&fields) {}

  // Whether `row` is a record with a string or null as its text.
  bool has_text(const std::string& row) const;
  // Valid until the next call. Errors start with `origin`.
  Record parse(const std::string& row, const std::string& origin);

 private:
  const RecordFields* fields_;
  Json record_;
  std::string label_;
};

}  // namespace depthroute
