#include "checkpoint/safetensors_header.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"

namespace depthroute {
namespace {

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kLongestHeader = 16'000'000;
constexpr size_t kMostDimensions = 16;
constexpr uint64_t kMostElements = uint64_t{1} << 56U;
constexpr std::string_view kMetadataKey = "__metadata__";

constexpr auto kDtypes = std::to_array<std::pair<std::string_view, c10::ScalarType>>({
    {"F64", c10::kDouble},
    {"F32", c10::kFloat},
    {"F16", c10::kHalf},
    {"BF16", c10::kBFloat16},
    {"I64", c10::kLong},
    {"I32", c10::kInt},
    {"I16", c10::kShort},
    {"I8", c10::kChar},
    {"U64", c10::kUInt64},
    {"U32", c10::kUInt32},
    {"U16", c10::kUInt16},
    {"U8", c10::kByte},
    {"BOOL", c10::kBool},
});

c10::ScalarType parse_dtype(const Json& entry) {
  const auto field = entry.find("dtype");
  require(field != entry.end() && field->is_string(), "has no dtype");
  const auto& name = field->get_ref<const std::string&>();
  for (const auto& [known, dtype] : kDtypes) {
    if (known == name) return dtype;
  }
  fail("has the type ", name, ", which is not supported");
}

std::string_view dtype_name(const TensorEntry& entry) {
  for (const auto& [name, dtype] : kDtypes) {
    if (dtype == entry.dtype) return name;
  }
  fail("cannot store tensor '", entry.name, "' of type ", c10::toString(entry.dtype));
}

std::vector<uint64_t> parse_sizes(const Json& entry, const char* key) {
  const auto field = entry.find(key);
  require(field != entry.end() && field->is_array() && field->size() <= kMostDimensions &&
              std::all_of(field->begin(), field->end(), [](const Json& size) { return size.is_number_unsigned(); }),
          "has no valid ", key);
  return field->get<std::vector<uint64_t>>();
}

uint64_t count_elements(const std::vector<uint64_t>& shape) {
  // An empty tensor's other sizes must not overflow its strides either.
  uint64_t extent = 1;
  for (const uint64_t size : shape) {
    require(size <= kMostElements / extent, "has an impossibly large shape");
    extent *= std::max<uint64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : extent;
}

TensorEntry parse_entry(const std::string& name, const Json& entry) {
  const c10::ScalarType dtype = parse_dtype(entry);
  const std::vector<uint64_t> shape = parse_sizes(entry, "shape");
  const std::vector<uint64_t> offsets = parse_sizes(entry, "data_offsets");
  require(offsets.size() == 2 && offsets[0] <= offsets[1], "has no valid data_offsets");
  const uint64_t needed = count_elements(shape) * c10::elementSize(dtype);
  require(offsets[1] - offsets[0] == needed, "takes ", offsets[1] - offsets[0], " bytes, but its shape needs ", needed);
  return {name, dtype, {shape.begin(), shape.end()}, offsets[0], offsets[1]};
}

std::string_view header_text(std::string_view file) {
  require(!file.starts_with("version https://git-lfs"),
          "this is a Git LFS pointer; run `git lfs pull` to get the file");
  require(file.size() > kLengthBytes, "the file is truncated: it has only ", file.size(), " bytes");
  require(file[kLengthBytes] == '{', "this is not a safetensors file");
  uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  require(length <= kLongestHeader, "its header claims ", length, " bytes, and the limit is ",
          format_count(kLongestHeader));
  require(length <= file.size() - kLengthBytes, "the file is truncated: it ends inside its header");
  return file.substr(kLengthBytes, length);
}

std::vector<TensorEntry> parse_entries(std::string_view text) {
  const Json header = parse_json(text, "its header");
  std::vector<TensorEntry> entries;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == kMetadataKey) continue;
    try {
      entries.push_back(parse_entry(name, entry));
    } catch (const Error& error) {
      fail("tensor '", name, "' ", error.what());
    }
  }
  std::ranges::sort(entries, {}, [](const TensorEntry& entry) { return std::pair(entry.begin, entry.end); });
  return entries;
}

void require_tiling(const std::vector<TensorEntry>& entries, size_t data_size) {
  size_t end = 0;
  for (const TensorEntry& entry : entries) {
    require(entry.begin == end, "tensor '", entry.name, entry.begin < end ? "' overlaps another" : "' follows a gap");
    end = entry.end;
  }
  require(end <= data_size, "the file is truncated: its tensors need ", end, " bytes, and it holds ", data_size);
  require(end == data_size, "the file has ", data_size - end, " stray bytes after its last tensor");
}

}  // namespace

SafetensorsHeader parse_safetensors_header(std::string_view file, const std::string& origin) {
  try {
    const std::string_view text = header_text(file);
    SafetensorsHeader header{parse_entries(text), kLengthBytes + text.size()};
    require_tiling(header.entries, file.size() - header.data_start);
    return header;
  } catch (const Error& error) {
    fail(origin, ": ", error.what());
  }
}

std::string format_safetensors_header(const std::vector<TensorEntry>& entries) {
  // Not our Json, whose ordered keys would make this quadratic. transformers 4 refuses a file without the format.
  nlohmann::json header = {{kMetadataKey, {{"format", "pt"}}}};
  for (const TensorEntry& entry : entries) {
    require(!header.contains(entry.name), "cannot store two tensors named '", entry.name, "'");
    header[entry.name] = {
        {"dtype", dtype_name(entry)}, {"shape", entry.shape}, {"data_offsets", {entry.begin, entry.end}}};
  }
  std::string bytes = std::string(kLengthBytes, '\0') + header.dump();
  bytes.resize((bytes.size() + kLengthBytes - 1) / kLengthBytes * kLengthBytes, ' ');
  const uint64_t length = bytes.size() - kLengthBytes;
  std::memcpy(bytes.data(), &length, kLengthBytes);
  return bytes;
}

}  // namespace depthroute
