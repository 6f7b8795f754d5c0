#pragma once

#include <filesystem>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace depthroute {

// A failure whose message is written for the user: it names the file or flag, the cause and, if known, the fix.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The parts written one after another; paths appear without quotes.
template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  const auto write = [&text]<typename Part>(const Part& part) {
    if constexpr (std::is_same_v<Part, std::filesystem::path>) {
      text << part.string();
    } else {
      text << part;
    }
  };
  (write(parts), ...);
  return text.str();
}

template <typename... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

template <typename... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fail(parts...);
}

}  // namespace depthroute
