#include "base/json.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "base/printable.h"
#include "base/strings.h"

namespace depthroute {
namespace {

constexpr size_t kMaxDepth = 128;
// Two bytes of text can take fifty in memory. The largest tokenizer that `prepare` trains has four million values.
constexpr int64_t kMaxValues = 10'000'000;
constexpr size_t kMaxFileBytes = 256'000'000;

// What went wrong, without the library's error code and its echo of the input, which may be huge.
std::string reason_of(const Json::exception& error) {
  std::string_view reason = error.what();
  reason = reason.substr(0, std::min(reason.find("; last read"), reason.find(" parsing '")));
  const size_t dash = reason.find(" - ");
  return std::string(dash != std::string_view::npos ? reason.substr(dash + 3) : reason.substr(reason.find("] ") + 2));
}

std::string position_in(std::string_view text, size_t bytes_read) {
  const std::string_view before = text.substr(0, std::max<size_t>(bytes_read, 1) - 1);
  const size_t column = before.size() - (before.rfind('\n') + 1) + 1;
  if (text.find('\n') == std::string_view::npos) return concat("column ", column);
  return concat("line ", std::ranges::count(before, '\n') + 1, ", column ", column);
}

// The library's own builder has no limit on depth, and takes quadratic time over an object's keys.
class Builder {
 public:
  Builder(std::string_view text, std::string_view origin) : text_(text), origin_(origin), open_(1) {}

  Json result() && { return std::move(open_.front().values.front()); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*spelling*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(Json::binary_t& /*never_in_text*/) { return false; }
  bool start_array(size_t /*size*/) { return open(); }
  bool end_array() { return add(close().values); }
  bool start_object(size_t /*size*/) { return open(); }
  bool end_object() { return add(to_object(close())); }
  bool key(std::string& name) {
    open_.back().keys.push_back(std::move(name));
    return true;
  }
  bool parse_error(size_t bytes_read, const std::string& /*token*/, const Json::exception& error) const {
    throw InvalidJson(concat(origin_, ": invalid JSON at ", position_in(text_, bytes_read), ": ", reason_of(error)));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    if (++values_ > kMaxValues) {
      throw InvalidJson(concat(origin_, ": JSON has more than the limit of ", format_count(kMaxValues), " values"));
    }
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (open_.size() > kMaxDepth)
      throw InvalidJson(concat(origin_, ": JSON is nested more than ", kMaxDepth, " levels deep"));
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  // The last of equal keys wins, as in Python.
  static Json to_object(Container container) {
    auto& [keys, values] = container;
    std::vector<size_t> order(keys.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&container](size_t index) -> const auto& { return container.keys[index]; });
    std::vector<bool> replaced(keys.size());
    for (size_t rank = 1; rank < order.size(); ++rank) {
      replaced[order[rank - 1]] = keys[order[rank - 1]] == keys[order[rank]];
    }
    Json::object_t object;
    object.reserve(keys.size());
    for (size_t index = 0; index < keys.size(); ++index) {
      if (!replaced[index]) object.emplace_back(std::move(keys[index]), std::move(values[index]));
    }
    return object;
  }

  std::string_view text_;
  std::string_view origin_;
  std::vector<Container> open_;
  int64_t values_ = 0;
};

std::string describe(const Json& value) {
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  const std::string text = to_json_line(value);
  return text.size() <= 40 ? text : "a long string";
}

[[noreturn]] void fail_type(const JsonFields& fields, std::string_view key, std::string_view wanted) {
  fail(fields.origin(), ": '", key, "' must be ", wanted, ", not ", describe(fields.raw(key)));
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  // The library would take a zero byte for the end of the text.
  if (text.find('\0') != std::string_view::npos) throw InvalidJson(concat(origin, ": invalid JSON: a zero byte"));
  Builder builder(text, origin);
  Json::sax_parse(text, &builder);
  return std::move(builder).result();
}

Json read_json_file(const Path& path) { return parse_json(read_text_file(path, kMaxFileBytes), path.string()); }

void write_json_file(const Path& path, const Json& value) {
  write_file_atomically(path, value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

std::string to_json_line(const Json& value) {
  return printable(value.dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::string to_plain_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : to_json_line(value);
}

JsonFields::JsonFields(const Json& object, std::string origin) : object_(&object), origin_(std::move(origin)) {
  if (!object.is_object()) fail(origin_, ": expected a JSON object, not ", describe(object));
}

bool JsonFields::has(std::string_view key) const {
  const auto found = object_->find(std::string(key));
  return found != object_->end() && !found->is_null();
}

const Json& JsonFields::raw(std::string_view key) const {
  require(has(key), origin_, ": '", key, "' is missing");
  return object_->at(std::string(key));
}

JsonFields JsonFields::object(std::string_view key) const {
  if (!raw(key).is_object()) fail_type(*this, key, "an object");
  return {raw(key), concat(origin_, ": ", key)};
}

template <typename T>
T JsonFields::get(std::string_view key) const {
  const Json& value = raw(key);
  if constexpr (std::is_same_v<T, bool>) {
    if (!value.is_boolean()) fail_type(*this, key, "true or false");
  } else if constexpr (std::is_same_v<T, double>) {
    if (!value.is_number()) fail_type(*this, key, "a number");
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!value.is_string()) fail_type(*this, key, "a string");
  } else {
    // Writers that keep every number as a double spell 4096 as 4096.0.
    const bool whole_real =
        value.is_number_float() && std::abs(value.get<double>()) <= 0x1p53 && std::fmod(value.get<double>(), 1) == 0;
    const bool too_large = value.is_number_unsigned() && std::cmp_greater(value.get<uint64_t>(), INT64_MAX);
    if (too_large || !(value.is_number_integer() || whole_real)) fail_type(*this, key, "an integer");
  }
  return value.get<T>();
}

template bool JsonFields::get<bool>(std::string_view) const;
template int64_t JsonFields::get<int64_t>(std::string_view) const;
template double JsonFields::get<double>(std::string_view) const;
template std::string JsonFields::get<std::string>(std::string_view) const;

}  // namespace depthroute
