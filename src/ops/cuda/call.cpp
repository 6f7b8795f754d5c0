#include "ops/cuda/call.h"

#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include <cstring>

#include "base/arithmetic.h"
#include "base/error.h"
#include "ops/cuda/choice.h"
#include "ops/cuda/timing.h"

namespace depthroute::ops::cuda {
namespace {

Format vector_format(at::ScalarType dtype) {
  return dtype == at::kFloat ? Format::f32 : (dtype == at::kHalf ? Format::f16 : Format::bf16);
}

// Storage itself is aligned on a GPU, but not if it was borrowed from another library.
bool starts_a_vector(const at::Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kVectorBytes == 0;
}

// The fewest whole warps that take as few turns as the largest block would.
int threads_for(int64_t wanted, int most) {
  const int64_t turns = divide_up(wanted, most);
  return static_cast<int>(round_up(divide_up(wanted, turns), kWarp));
}

}  // namespace

Type type_of(at::ScalarType dtype) {
  return dtype == at::kFloat ? Type::f32 : (dtype == at::kHalf ? Type::f16 : Type::bf16);
}

at::Tensor empty_beside(const at::Tensor& like, at::IntArrayRef shape, at::ScalarType dtype) {
  return at::empty(shape, at::TensorOptions(like.device()).dtype(dtype));
}

Call::Call(const char* name, at::Device device, at::ScalarType dtype, int64_t tokens, int64_t width)
    : name_(name), device_(device), dtype_(dtype), tokens_(tokens), width_(width) {
  require(dtype == at::kFloat || dtype == at::kBFloat16 || dtype == at::kHalf, name, ": there is no kernel for ",
          dtype);
  align_to(width);
}

Call::Call(const char* name, const at::Tensor& like)
    : Call(name, like.device(), like.scalar_type(), like.numel() / like.size(-1), like.size(-1)) {}

void* Call::hold(const at::Tensor& tensor) {
  require(tensor.device() == device_, name_, ": a tensor is on ", tensor.device(), ", and the others on ", device_);
  return held_.emplace_back(tensor).data_ptr();
}

void* Call::hold_rows(const at::Tensor& tensor) {
  bytes_ += tensor.numel() * tensor.element_size();
  const bool has_other_halves = tensor.scalar_type() != dtype_ && tensor.scalar_type() != at::kFloat;
  if (has_other_halves || !starts_a_vector(tensor)) vectors_ = false;
  return hold(tensor);
}

const void* Call::read(const at::Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  require(tensor.scalar_type() == dtype_, name_, ": a tensor is ", tensor.scalar_type(), ", and not ", dtype_);
  return hold_rows(tensor.contiguous());
}

const float* Call::read_floats(const at::Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  require(tensor.scalar_type() == at::kFloat, name_, ": a tensor is ", tensor.scalar_type(), ", and not float32");
  // A gain may lie anywhere in a larger buffer, and is cheap to copy.
  const bool copies = tensor.dim() == 1 && !starts_a_vector(tensor);
  return static_cast<const float*>(hold_rows((copies ? tensor.tensor_data().clone() : tensor).contiguous()));
}

void* Call::write(const at::Tensor& tensor) { return tensor.defined() ? hold_rows(tensor) : nullptr; }

float* Call::write_floats(const at::Tensor& tensor) { return static_cast<float*>(write(tensor)); }

const void* Call::read_strided(const at::Tensor& tensor, int64_t stride) {
  align_to(stride);
  return hold_rows(tensor);
}

void Call::align_to(int64_t elements) {
  if (elements % lanes_of(vector_format(dtype_)) != 0) vectors_ = false;
}

Format Call::format() const { return vectors_ ? vector_format(dtype_) : Format::scalars; }

const void* Call::upload(const void* data, size_t bytes) {
  const auto* words = static_cast<const uint64_t*>(data);
  const auto count = static_cast<int64_t>(bytes / sizeof(uint64_t));
  const at::Tensor table = at::empty({count}, at::TensorOptions(device_).dtype(at::kLong));
  for (int64_t first = 0; first < count; first += StoreWords::kMost) {
    Call call("long tables", device_, at::kFloat, /*tokens=*/1, /*width=*/1);
    StoreWords kernel{};
    kernel.count = static_cast<int>(std::min<int64_t>(StoreWords::kMost, count - first));
    kernel.target = call.scalars<uint64_t>(table.narrow(0, first, kernel.count));
    std::memcpy(kernel.words, words + first, kernel.count * sizeof(uint64_t));
    call.launch(kernel, {.threads = kernel.count});
  }
  return hold(table);
}

at::Tensor Call::run(AnyKernel kernel, int most_threads, const Needs& needs) {
  const c10::DeviceGuard on_device(device_);
  const Backend* backend = backend_for(device_);
  const Backend::Limits limits = backend != nullptr ? backend->limits() : Backend::Limits();
  const int64_t wanted = needs.threads > 0 ? needs.threads : width_ / lanes_of(format());
  Launch launch = {.kernel = kernel,
                   .format = format(),
                   .grid = {.tokens = tokens_,
                            .width = width_,
                            .type = type_of(dtype_),
                            .blocks = static_cast<int>(std::min<int64_t>(tokens_, limits.blocks)),
                            .threads = threads_for(wanted, std::min(most_threads, limits.threads)),
                            .spill = nullptr,
                            .sums = nullptr,
                            .sum_count = needs.sums},
                   .device = device_.index(),
                   .stream = stream_of(device_)};
  Grid& grid = launch.grid;
  const bool spills = needs.keeps_row && wanted > grid.threads;
  // Each block then has memory of its own, so more blocks than can run at once would only add to that.
  if ((spills || needs.sums > 0) && backend != nullptr) {
    grid.blocks = std::min(grid.blocks, backend->resident_blocks(launch));
  }
  const at::TensorOptions floats = at::TensorOptions(device_).dtype(at::kFloat);
  const at::Tensor sums = needs.sums > 0 ? at::empty({grid.blocks, needs.sums}, floats) : at::Tensor();
  grid.sums = scalars(sums);
  if (spills) grid.spill = scalars(at::empty({grid.blocks, width_}, floats));

  const Timed timed(device_, {name_, needs.flops, bytes_});
  if (backend != nullptr) backend->run(launch);
  return sums.defined() ? sums.sum(0) : sums;
}

}  // namespace depthroute::ops::cuda
