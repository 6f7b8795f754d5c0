#pragma once

// mHC and the gated residual against their twins, over a few sublayers, so that stored states and rebuilt ones both
// take part.

#include "ops/streams/streams.h"
#include "ops/twins.h"

namespace depthroute::testing {

class StreamOps : public Twins {
 protected:
  struct Shape {
    int64_t tokens;
    int64_t count;
    int64_t width;
    int64_t reads;
  };

  void check_hyper_connections(const Shape& shape, bool mixes) {
    const bool centered = coin();
    const int64_t n = shape.count;
    const auto weights_of = [&](bool is_last) {
      const int64_t logits = is_last ? n : (2 + (mixes ? n : 0)) * n;
      return Tensors{normal({logits, n * shape.width}, at::kFloat, 1 / std::sqrt(n * shape.width)),
                     normal({logits}, at::kFloat), normal({is_last ? 1 : (mixes ? 3 : 2)}, at::kFloat),
                     normal({shape.width}, at::kFloat), centered ? normal({shape.width}, at::kFloat) : at::Tensor()};
    };
    check(shape, weights_of, [&](ops::Streams& streams, const at::Tensor* x, at::ScalarType type) {
      return streams.read(x[0], {x[1], x[2], x[3]}, {x[4], 1e-3, type, centered, x[5]});
    });
  }

  void check_gated_residual(const Shape& shape) {
    const int64_t all = shape.count * shape.width;
    const int64_t rank = between(1, 20);
    const auto weights_of = [&](bool is_last) {
      return Tensors{normal({all}, at::kFloat, 0.5),
                     normal({is_last ? rank : rank + shape.count, all}, at::kFloat,
                            static_cast<double>(shape.count) / std::sqrt(all)),
                     normal({all, rank}, at::kFloat, 1 / std::sqrt(rank))};
    };
    check(shape, weights_of, [](ops::Streams& streams, const at::Tensor* x, at::ScalarType /*type*/) {
      return streams.read(x[0], {x[1], x[2], x[3]});
    });
  }

 private:
  // Is given the last sublayer's output, followed by the read's tensors.
  using Read = std::function<at::Tensor(ops::Streams&, const at::Tensor*, at::ScalarType)>;

  // `weights_of(is_last)` must always give as many.
  void check(const Shape& shape, const std::function<Tensors(bool)>& weights_of, const Read& read) {
    Tensors inputs = {normal({1, shape.tokens, shape.width}, at::kFloat)};
    for (int64_t index = 0; index < shape.reads; ++index) {
      inputs.push_back(index > 0 ? normal(inputs[0].sizes(), dtype()) : at::Tensor());
      for (const at::Tensor& weight : weights_of(index + 1 == shape.reads)) inputs.push_back(weight);
    }
    const size_t each = (inputs.size() - 1) / shape.reads;
    const auto pass = [&](const Tensors& x, at::ScalarType type) {
      const std::unique_ptr<ops::Streams> streams = ops::begin_streams({x[0], shape.count, 1e-3, type});
      Tensors results;
      for (size_t first = 1; first < x.size(); first += each) results.push_back(read(*streams, &x[first], type));
      return results;
    };
    // The first read's streams are equal, and the norm undoes its weights: their gradients are next to nothing.
    expect_agreement(inputs, pass, 2, /*floor=*/1);
  }
};

}  // namespace depthroute::testing
