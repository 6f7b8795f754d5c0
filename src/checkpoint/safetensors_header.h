#pragma once

#include <c10/core/ScalarType.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace depthroute {

struct TensorEntry {
  std::string name;
  c10::ScalarType dtype;
  std::vector<int64_t> shape;
  size_t begin;  // in bytes from the start of the data
  size_t end;
};

struct SafetensorsHeader {
  std::vector<TensorEntry> entries;
  size_t data_start;
};

// `file` is the whole file. Fails unless the entries' shapes match their sizes and together they tile its data exactly.
SafetensorsHeader parse_safetensors_header(std::string_view file, const std::string& origin);
// Everything before the data, padded to a multiple of eight bytes.
std::string format_safetensors_header(const std::vector<TensorEntry>& entries);

}  // namespace depthroute
