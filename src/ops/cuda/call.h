#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <vector>

#include "ops/cuda/backend.h"

namespace depthroute::ops::cuda {

Type type_of(at::ScalarType dtype);

// What a launch needs besides its kernel's arguments.
struct Needs {
  bool keeps_row = false;  // from one pass over the columns to the next
  int64_t sums = 0;        // over all tokens
  int64_t flops = 0;       // for the profile, where they could limit the speed
  int64_t threads = 0;     // that a token can occupy, if not one for each vector of its row
};

// One launch. Every pointer that a kernel gets comes from here, so that its device is checked, its memory lives until
// the launch, its alignment decides the format, and its bytes count in the profile.
class Call {
 public:
  Call(const char* name, at::Device device, at::ScalarType dtype, int64_t tokens, int64_t width);
  // For the rows of `like` [..., width].
  Call(const char* name, const at::Tensor& like);

  // These give null for an undefined tensor.
  const void* read(const at::Tensor& tensor);
  const float* read_floats(const at::Tensor& tensor);
  void* write(const at::Tensor& tensor);
  float* write_floats(const at::Tensor& tensor);
  // Rows `stride` elements apart, of any type.
  const void* read_strided(const at::Tensor& tensor, int64_t stride);
  // What threads take one element at a time: a few numbers for each token, or for the whole call.
  template <typename T = float>
  T* scalars(const at::Tensor& tensor) {
    return tensor.defined() ? static_cast<T*>(hold(tensor.contiguous())) : nullptr;
  }

  template <typename Entry>
  Table<Entry> table(const std::vector<Entry>& entries) {
    static_assert(sizeof(Entry) % sizeof(uint64_t) == 0);
    constexpr size_t kInline = Table<Entry>::kInline;
    Table<Entry> result{};
    result.count = static_cast<int>(entries.size());
    std::copy_n(entries.begin(), std::min(entries.size(), kInline), result.first);
    if (entries.size() > kInline) {
      result.rest = static_cast<const Entry*>(upload(&entries[kInline], (entries.size() - kInline) * sizeof(Entry)));
    }
    return result;
  }

  // Vectors must also divide this many elements.
  void align_to(int64_t elements);
  // Final once all tensors are known.
  Format format() const;

  // Gives the float32 sums, if there are any.
  template <typename Kernel>
  at::Tensor launch(const Kernel& kernel, const Needs& needs = {}) {
    return run(&kernel, kMostThreads<Kernel>, needs);
  }

 private:
  void* hold(const at::Tensor& tensor);
  void* hold_rows(const at::Tensor& tensor);
  const void* upload(const void* data, size_t bytes);
  at::Tensor run(AnyKernel kernel, int most_threads, const Needs& needs);

  const char* name_;
  at::Device device_;
  at::ScalarType dtype_;
  int64_t tokens_;
  int64_t width_;
  bool vectors_ = true;
  int64_t bytes_ = 0;
  std::vector<at::Tensor> held_;
};

// Contiguous, on the device of `like`, and unknown to autograd.
at::Tensor empty_beside(const at::Tensor& like, at::IntArrayRef shape, at::ScalarType dtype);
inline at::Tensor buffer_like(const at::Tensor& like) { return empty_beside(like, like.sizes(), like.scalar_type()); }

}  // namespace depthroute::ops::cuda
