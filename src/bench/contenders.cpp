#include "bench/contenders.h"

#include <algorithm>
#include <iomanip>

#include "base/error.h"
#include "base/random.h"
#include "base/strings.h"

namespace depthroute {
namespace {

constexpr size_t kLongestFolderName = 64;

bool is_plain(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9') || letter == '-';
}

}  // namespace

std::vector<Contender> parse_contenders(const std::vector<std::string>& names) {
  std::vector<Contender> contenders = {{"baseline", Variant()}};
  for (const std::string& given : names) {
    const std::string name(trim(given));
    if (std::ranges::find(contenders, name, &Contender::name) != contenders.end()) continue;
    contenders.push_back({name, Variant::parse(name)});
  }
  return contenders;
}

std::string folder_name(const std::string& text) {
  std::string name = text.substr(0, kLongestFolderName);
  if (name == text && std::ranges::all_of(name, is_plain)) return name;
  std::ranges::replace_if(name, [](char letter) { return !is_plain(letter); }, '_');
  return concat(name, "_", std::hex, std::setw(8), std::setfill('0'), hash_bytes(text) >> 32U);
}

}  // namespace depthroute
