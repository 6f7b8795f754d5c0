#pragma once

#include <cstdint>

// A CPU kernel is a struct of plain pointers and sizes with a member `template <Isa> void run() const`. Its file,
// NAME_kernel.cpp, is compiled once for each instruction set, and includes no torch header.

namespace depthroute::ops::cpu {

enum class Isa : std::uint8_t { portable, avx2, avx512, avx512_bf16 };

Isa active_isa();

template <typename Kernel>
auto launch(const Kernel& kernel) {
#if defined(__x86_64__)
  switch (active_isa()) {
    case Isa::avx512_bf16:
      return kernel.template run<Isa::avx512_bf16>();
    case Isa::avx512:
      return kernel.template run<Isa::avx512>();
    case Isa::avx2:
      return kernel.template run<Isa::avx2>();
    case Isa::portable:
      break;
  }
#endif
  return kernel.template run<Isa::portable>();
}

enum class Type : std::uint8_t { f32, bf16 };

// Rows of contiguous elements, `stride` elements apart. `data` is null for an absent tensor.
struct Rows {
  void* data = nullptr;
  int64_t stride = 0;
  Type type = Type::f32;
};

}  // namespace depthroute::ops::cpu
