#include "data/corpus/row_file.h"

#include "base/error.h"
#include "base/json_row.h"
#include "base/lines.h"
#include "base/placeholder.h"
#include "base/strings.h"
#include "data/corpus/decompress.h"
#include "data/corpus/file_kind.h"
#include "data/corpus/json_values.h"

namespace depthroute {
namespace {

template <typename Rows>
void visit_rows(Rows rows, const std::function<void(const JsonFields&)>& visit) {
  for (std::string text; rows.next(text);) {
    const std::string origin = rows.origin();
    require(!trim(text).starts_with('['), origin,
            R"(: expected an object on each line, such as {"text": "Hello"}, not a list)");
    const Json row = parse_json_row(text, origin);
    visit({row, origin});
  }
}

// An array that is empty, or whose first row is indented past the end of the head.
bool opens_array_without_row(std::string_view head) {
  return head.starts_with('[') && (head.size() == 1 || trim(head.substr(1)).starts_with(']'));
}

}  // namespace

void for_each_json_row(const Path& path, const Encoding& encoding,
                       const std::function<void(const JsonFields&)>& visit) {
  // Less than the shortest row, so that a pipe's first row need not wait for its second.
  constexpr size_t kHeadToJudge = 10;
  require_known(encoding);
  TextReader text(decompressed(open_bytes(path)), encoding);
  if (!trim(text.peek(kHeadToJudge)).starts_with('{')) require_not_placeholder(text.peek(64), text.name());
  const std::string_view head = trim(text.peek(kHeadToJudge));
  if (is_json_over_lines(head) || opens_array_without_row(head)) {
    visit_rows(JsonValueReader(text), visit);
  } else {
    visit_rows(LineReader(text), visit);
  }
}

}  // namespace depthroute
