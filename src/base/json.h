#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/files.h"

namespace depthroute {

// Keeps keys in order, at the price of linear look-ups: parse huge objects some other way.
using Json = nlohmann::ordered_json;

class InvalidJson : public Error {
 public:
  using Error::Error;
};

// `origin` ("data.jsonl:12") starts every error. Nesting past a fixed limit is refused.
Json parse_json(std::string_view text, std::string_view origin);
Json read_json_file(const Path& path);
void write_json_file(const Path& path, const Json& value);

// One line; invalid UTF-8 in strings becomes U+FFFD.
std::string to_json_line(const Json& value);
// The same, but a string stands bare.
std::string to_plain_text(const Json& value);

// Typed access to an object's fields, with errors that name the origin and the key. A null counts as absent.
// T is bool, int64_t, double or std::string.
class JsonFields {
 public:
  JsonFields(const Json& object, std::string origin);

  bool has(std::string_view key) const;
  const Json& raw(std::string_view key) const;
  JsonFields object(std::string_view key) const;
  template <typename T>
  T get(std::string_view key) const;
  template <typename T>
  T get_or(std::string_view key, T fallback) const {
    return has(key) ? get<T>(key) : std::move(fallback);
  }
  const std::string& origin() const { return origin_; }

 private:
  const Json* object_;
  std::string origin_;
};

}  // namespace depthroute
