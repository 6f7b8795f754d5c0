// gelu(x) = x (1 + tanh(z / 2)) / 2 = x / (1 + e^-z), with z = x (kLinear + kCubic x²).

#include "ops/gelu/gelu_kernel.h"

#include "ops/cpu/row_tasks.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

constexpr float kLinear = 1.59576912160573071F;  // sqrt(8 / π)
constexpr float kCubic = 0.044715F * kLinear;

// A row of x and of e^-z, which gets a pass of its own to keep more of its long chains in flight.
class GeluRow {
 public:
  GeluRow(const float* bias, int64_t width) : bias_(bias), width_(width), inputs_(width), exps_(width) {}

  template <typename T>
  void read(const T* input) const {
    for_vectors(width_, [input, bias = bias_, inputs = inputs_.data(), exps = exps_.data()](int64_t i, int64_t count) {
      const Vec x = load(input + i, count) + load(bias + i, count);
      store(inputs + i, x, count);
      store(exps + i, power_of_two(x * (x * x * (-kCubic * kLog2E) - kLinear * kLog2E)), count);
    });
  }

  template <typename T>
  void forward(T* output) const {
    for_vectors(width_, [output, inputs = inputs_.data(), exps = exps_.data()](int64_t i, int64_t count) {
      store(output + i, load(inputs + i, count) / (1.0F + load(exps + i, count)), count);
    });
  }

  template <typename T>
  void backward(const T* output_gradient, T* input_gradient, float* bias_sums) const {
    for_vectors(width_, [=, width = width_, inputs = inputs_.data(), exps = exps_.data()](int64_t i, int64_t count) {
      prefetch(input_gradient + width + i, kLanes);
      const Vec x = load(inputs + i, count);
      const Vec open = 1.0F / (1.0F + load(exps + i, count));
      const Vec slope = open + open * (1.0F - open) * x * (x * x * (3 * kCubic) + kLinear);
      const Vec gradient = load(output_gradient + i, count) * slope;
      store(input_gradient + i, gradient, count);
      store(bias_sums + i, load(bias_sums + i, count) + gradient, count);
    });
  }

 private:
  const float* bias_;
  int64_t width_;
  Scratch inputs_;
  Scratch exps_;
};

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void Gelu::run<kIsa>() const {
  with_type(input.type, [&]<typename T>() {
    RowTasks(tokens, width).run([&](int64_t begin, int64_t end) {
      const GeluRow gelu(bias, width);
      for (int64_t token = begin; token < end; ++token) {
        gelu.read(row<T>(input, token));
        gelu.forward(row<T>(output, token));
      }
    });
  });
}

template <>
void GeluBackward::run<kIsa>() const {
  with_type(input.type, [&]<typename T>() {
    RowTasks(tokens, width).run_summing(bias_gradient, width, [&](int64_t begin, int64_t end, float* sums) {
      const GeluRow gelu(bias, width);
      for (int64_t token = begin; token < end; ++token) {
        gelu.read(row<T>(input, token));
        gelu.backward(row<T>(output_gradient, token), row<T>(input_gradient, token), sums);
      }
    });
  });
}

}  // namespace depthroute::ops::cpu
