#include "ops/heads/heads_kernel.h"

#include "ops/cpu/row_tasks.h"
#include "ops/cpu/words.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

// One token's queries or keys.
template <typename T>
class HeadRun {
 public:
  HeadRun(const HeadGeometry& geometry, int64_t token, int part, const T* input)
      : input_(input),
        heads_(geometry.heads[part]),
        width_(geometry.head_width),
        half_(width_ / 2),
        gain_(geometry.gains[part]),
        cosines_(geometry.cosines + token % geometry.rotations * half_),
        sines_(geometry.sines + token % geometry.rotations * half_),
        eps_(geometry.eps) {}

  void forward(T* output) const {
    for_heads([&](int64_t start, float scale) {
      for_vectors(half_, [&](int64_t i, int64_t count) {
        Vec low = load(input_ + start + i, count);
        Vec high = load(input_ + start + half_ + i, count);
        if (gain_ != nullptr) {
          low *= load(gain_ + i, count) * scale;
          high *= load(gain_ + half_ + i, count) * scale;
        }
        const Vec cosine = load(cosines_ + i, count);
        const Vec sine = load(sines_ + i, count);
        store(output + start + i, low * cosine - high * sine, count);
        store(output + start + half_ + i, high * cosine + low * sine, count);
      });
    });
  }

  // `turned` is scratch space for one head.
  void backward(const T* output_gradient, T* input_gradient, float* gain_sums, float* turned) const {
    for_heads([&](int64_t start, float scale) {
      if (gain_ == nullptr) return turn_back(output_gradient + start, input_gradient + start);
      turn_back(output_gradient + start, turned);
      Vec along{};
      for_vectors(width_, [&](int64_t i, int64_t count) {
        const Vec product = load(turned + i, count) * load(input_ + start + i, count) * scale;
        store(gain_sums + i, load(gain_sums + i, count) + product, count);
        along += product * load(gain_ + i, count);
      });
      const float shrink = sum_lanes(along) * (scale / static_cast<float>(width_));
      for_vectors(width_, [&](int64_t i, int64_t count) {
        const Vec gradient =
            load(turned + i, count) * load(gain_ + i, count) - load(input_ + start + i, count) * shrink;
        store(input_gradient + start + i, gradient * scale, count);
      });
    });
  }

 private:
  // Calls body(offset of the head, its inverse RMS).
  template <typename Body>
  [[gnu::flatten]] void for_heads(const Body& body) const {
    for (int64_t start = 0; start < heads_ * width_; start += width_) {
      Vec squares{};
      if (gain_ != nullptr) {
        for_vectors(width_, [&](int64_t i, int64_t count) {
          const Vec values = load(input_ + start + i, count);
          squares += values * values;
        });
      }
      body(start, gain_ != nullptr ? inverse_rms(sum_lanes(squares), width_, eps_) : 1);
    }
  }

  template <typename Result>
  void turn_back(const T* gradient, Result* result) const {
    for_vectors(half_, [&](int64_t i, int64_t count) {
      const Vec low = load(gradient + i, count);
      const Vec high = load(gradient + half_ + i, count);
      const Vec cosine = load(cosines_ + i, count);
      const Vec sine = load(sines_ + i, count);
      store(result + i, low * cosine + high * sine, count);
      store(result + half_ + i, high * cosine - low * sine, count);
    });
  }

  const T* input_;
  int64_t heads_;
  int64_t width_;
  int64_t half_;
  const float* gain_;
  const float* cosines_;
  const float* sines_;
  float eps_;
};

template <typename T>
void forward_rows(const SplitHeads& op, int64_t begin, int64_t end) {
  for (int64_t token = begin; token < end; ++token) {
    const T* input = row<T>(op.projection, token);
    for (int part = 0; part < 2; input += op.geometry.heads[part++] * op.geometry.head_width) {
      HeadRun<T>(op.geometry, token, part, input).forward(row<T>(op.outputs[part], token));
    }
  }
}

template <typename T>
void backward_rows(const SplitHeadsBackward& op, int64_t begin, int64_t end, float* gain_sums) {
  const int64_t width = op.geometry.head_width;
  const Scratch turned(width);
  for (int64_t token = begin; token < end; ++token) {
    T* result = row<T>(op.projection_gradient, token);
    int64_t start = 0;
    for (int part = 0; part < 2; start += op.geometry.heads[part++] * width) {
      const T* gradient = row<T>(op.output_gradients[part], token);
      if (op.geometry.cosines == nullptr) {
        copy(result + start, gradient, op.geometry.heads[part] * width);
      } else {
        HeadRun<T>(op.geometry, token, part, row<T>(op.projection, token) + start)
            .backward(gradient, result + start, gain_sums + part * width, turned.data());
      }
    }
    copy(result + start, row<T>(op.output_gradients[2], token), op.geometry.heads[2] * width);
  }
}

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void SplitHeads::run<kIsa>() const {
  with_type(projection.type, [&]<typename T>() {
    RowTasks(geometry.tokens, projection.stride).run([&](int64_t begin, int64_t end) {
      forward_rows<T>(*this, begin, end);
    });
  });
}

template <>
void SplitHeadsBackward::run<kIsa>() const {
  with_type(projection.type, [&]<typename T>() {
    RowTasks(geometry.tokens, projection.stride)
        .run_summing(gain_gradients, 2 * geometry.head_width,
                     [&](int64_t begin, int64_t end, float* sums) { backward_rows<T>(*this, begin, end, sums); });
  });
}

}  // namespace depthroute::ops::cpu
