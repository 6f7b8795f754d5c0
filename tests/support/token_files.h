#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace depthroute::testing {

template <typename Number>
std::string raw(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

// `shape` is a Python tuple.
inline std::string npy_header(const std::string& type, const std::string& shape, const std::string& fortran = "False") {
  const std::string fields = "{'descr': '" + type + "', 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
  return std::string("\x93NUMPY\x01\x00", 8) + raw<uint16_t>({static_cast<uint16_t>(fields.size())}) + fields;
}

// For documents of one sequence each.
inline std::string megatron_index(char type_code, int64_t token_bytes, const std::vector<int32_t>& lengths) {
  std::vector<int64_t> offsets;
  std::vector<int64_t> bounds{0};
  int64_t end = 0;
  for (const int32_t length : lengths) {
    offsets.push_back(end);
    bounds.push_back(std::ssize(offsets));
    end += length * token_bytes;
  }
  return std::string("MMIDIDX\0\0", 9) + raw<int64_t>({1}) + type_code +
         raw<int64_t>({std::ssize(lengths), std::ssize(bounds)}) + raw(lengths) + raw(offsets) + raw(bounds);
}

}  // namespace depthroute::testing
