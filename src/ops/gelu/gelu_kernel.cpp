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

// The normal distribution Φ and its density. The tail is Abramowitz and Stegun's 26.2.17, which is within 1e-7.
DEPTHROUTE_INLINE VecPair normal_distribution(Vec x) {
  const Vec density = power_of_two(x * x * (-kLog2E / 2)) * 0.3989422804F;
  const Vec t = 1.0F / (1.0F + 0.2316419F * maximum(x, -x));
  const Vec tail =
      density * t * (0.319381530F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  return {x < 0.0F ? tail : 1.0F - tail, density};
}

template <typename T>
void exact_gelu_row(const T* input, const T* gradient, T* result, int64_t width) {
  for_vectors(width, [=](int64_t i, int64_t count) {
    const Vec x = load(input + i, count);
    const auto [below, density] = normal_distribution(x);
    store(result + i, gradient != nullptr ? load(gradient + i, count) * (below + x * density) : x * below, count);
  });
}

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

template <>
void ExactGelu::run<kIsa>() const {
  with_type(input.type, [&]<typename T>() {
    RowTasks(tokens, width).run([&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token) {
        exact_gelu_row(row<T>(input, token), row<T>(output_gradient, token), row<T>(result, token), width);
      }
    });
  });
}

}  // namespace depthroute::ops::cpu
