#include "ops/swiglu/swiglu_kernel.h"

#include "ops/cpu/row_tasks.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

DEPTHROUTE_INLINE Vec sigmoid(Vec x) { return 1.0F / (1.0F + power_of_two(x * -kLog2E)); }

template <typename T>
void forward_row(const T* input, T* output, int64_t width) {
  for_vectors(width, [=](int64_t i, int64_t count) {
    const Vec gate = load(input + i, count);
    store(output + i, gate * sigmoid(gate) * load(input + width + i, count), count);
  });
}

template <typename T>
void backward_row(const T* input, const T* output_gradient, T* input_gradient, int64_t width) {
  for_vectors(width, [=](int64_t i, int64_t count) {
    const Vec gate = load(input + i, count);
    const Vec up = load(input + width + i, count);
    const Vec open = sigmoid(gate);
    const Vec gradient = load(output_gradient + i, count) * open;
    store(input_gradient + i, gradient * up * (1.0F + gate * (1.0F - open)), count);
    store(input_gradient + width + i, gradient * gate, count);
  });
}

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void SwiGlu::run<kIsa>() const {
  with_type(input.type, [&]<typename T>() {
    RowTasks(tokens, width).run([&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token) forward_row(row<T>(input, token), row<T>(output, token), width);
    });
  });
}

template <>
void SwiGluBackward::run<kIsa>() const {
  with_type(input.type, [&]<typename T>() {
    RowTasks(tokens, width).run([&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token) {
        backward_row(row<T>(input, token), row<T>(output_gradient, token), row<T>(input_gradient, token), width);
      }
    });
  });
}

}  // namespace depthroute::ops::cpu
