#include "ops/swiglu/swiglu_kernel.h"

#include "ops/cpu/row_tasks.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

// e^-gate. It is a long chain of dependent steps, and a pass of its own keeps more of them in flight.
template <typename T>
void negative_exponentials(const T* gates, float* result, int64_t width) {
  for_vectors(width, [=](int64_t i, int64_t count) {
    store(result + i, power_of_two(load(gates + i, count) * -kLog2E), count);
  });
}

template <typename T>
void forward_row(const T* input, T* output, int64_t width, float* exps) {
  negative_exponentials(input, exps, width);
  for_vectors(width, [=](int64_t i, int64_t count) {
    store(output + i, load(input + i, count) * load(input + width + i, count) / (1.0F + load(exps + i, count)), count);
  });
}

template <typename T>
void backward_row(const T* input, const T* output_gradient, T* input_gradient, int64_t width, float* exps) {
  negative_exponentials(input, exps, width);
  for_vectors(width, [=](int64_t i, int64_t count) {
    prefetch(input + 2 * width + 2 * i, 2 * kLanes);
    const Vec gate = load(input + i, count);
    const Vec up = load(input + width + i, count);
    const Vec open = 1.0F / (1.0F + load(exps + i, count));
    const Vec gradient = load(output_gradient + i, count) * open;
    store(input_gradient + i, gradient * up * (1.0F + gate - gate * open), count);
    store(input_gradient + width + i, gradient * gate, count);
  });
}

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void SwiGlu::run<kIsa>() const {
  with_type(input.type, [&]<typename T>() {
    RowTasks(tokens, width).run([&](int64_t begin, int64_t end) {
      const Scratch exps(width);
      for (int64_t token = begin; token < end; ++token)
        forward_row(row<T>(input, token), row<T>(output, token), width, exps.data());
    });
  });
}

template <>
void SwiGluBackward::run<kIsa>() const {
  with_type(input.type, [&]<typename T>() {
    RowTasks(tokens, width).run([&](int64_t begin, int64_t end) {
      const Scratch exps(width);
      for (int64_t token = begin; token < end; ++token) {
        backward_row(row<T>(input, token), row<T>(output_gradient, token), row<T>(input_gradient, token), width,
                     exps.data());
      }
    });
  });
}

}  // namespace depthroute::ops::cpu
