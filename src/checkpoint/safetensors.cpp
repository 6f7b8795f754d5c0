#include "checkpoint/safetensors.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "checkpoint/safetensors_header.h"

namespace depthroute {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors are little-endian, and are mapped as they are");

at::Tensor view_or_copy(const TensorEntry& entry, const char* data, const std::shared_ptr<const MappedFile>& file) {
  const char* start = data + entry.begin;
  const size_t size = entry.end - entry.begin;
  // The format allows a tensor at any byte, but kernels need aligned elements.
  if (size == 0 || std::bit_cast<uintptr_t>(start) % c10::elementSize(entry.dtype) != 0) {
    at::Tensor copy = at::empty(entry.shape, entry.dtype);
    if (size > 0) std::memcpy(copy.data_ptr(), start, size);
    return copy;
  }
  return at::from_blob(const_cast<char*>(start), entry.shape, [file](void* /*data*/) {}, entry.dtype);
}

}  // namespace

std::map<std::string, at::Tensor> read_safetensors(const Path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  const SafetensorsHeader header = parse_safetensors_header(file->bytes(), path.string());
  std::map<std::string, at::Tensor> tensors;
  for (const TensorEntry& entry : header.entries) {
    tensors.emplace(entry.name, view_or_copy(entry, file->bytes().data() + header.data_start, file));
  }
  return tensors;
}

void write_safetensors(const Path& path, const NamedTensors& tensors) {
  // With the widest elements first, every tensor is aligned.
  NamedTensors ordered = tensors;
  std::ranges::stable_sort(ordered, std::greater{}, [](const auto& named) { return named.second.element_size(); });

  std::vector<TensorEntry> entries;
  size_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    entries.push_back({name, tensor.scalar_type(), tensor.sizes().vec(), offset, offset + tensor.nbytes()});
    offset = entries.back().end;
  }

  const std::string header = format_safetensors_header(entries);
  AtomicFile file(path);
  file.write(header);
  for (const auto& [name, tensor] : ordered) {
    const at::Tensor dense = tensor.detach().cpu().contiguous();
    file.write({static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()});
  }
  file.commit();
}

}  // namespace depthroute
