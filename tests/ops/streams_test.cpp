// mHC and the gated residual, over a few sublayers, so that stored states and rebuilt ones both take part.

#include "ops/streams/streams.h"
#include "ops/twins.h"

namespace depthroute::testing {
namespace {

class Streams : public Twins {
 protected:
  using Read =
      std::function<at::Tensor(ops::Streams&, const at::Tensor& output, const at::Tensor* weights, at::ScalarType)>;

  struct Shape {
    int64_t tokens;
    int64_t count;
    int64_t width;
    int64_t reads;
  };

  // Few tokens and several blocks of them; the unrolled four streams, and the least and the most.
  std::vector<Shape> shapes() {
    const int64_t many = on_cuda_kernels() ? 5 : 75;
    return {{1, 4, columns(8, 40), 3},        {many, 4, columns(8, 70), 5}, {3, 2, columns(8, 20), 1},
            {many / 2, 3, columns(8, 40), 4}, {6, 5, columns(8, 20), 2},    {2, 8, columns(8, 20), 3}};
  }

  // `weights_of(is_last)` gives a read's tensors, and must always give as many.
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
      for (size_t first = 1; first < x.size(); first += each)
        results.push_back(read(*streams, x[first], &x[first + 1], type));
      return results;
    };
    // The first read's streams are equal, and the norm undoes its weights: their gradients are next to nothing.
    expect_agreement(inputs, pass, 2, /*floor=*/1);
  }
};
INSTANTIATE_TEST_SUITE_P(On, Streams, Streams::builds(), Streams::name);

TEST_P(Streams, HyperConnections) {
  int trial = 0;
  for (const Shape& shape : shapes()) {
    const bool centered = coin();
    const int64_t n = shape.count;
    for (const int64_t parts : {3, 2}) {
      if (parts == 2 && trial++ % 2 == 0) continue;
      const auto weights_of = [&](bool is_last) {
        const int64_t logits = is_last ? n : (parts == 3 ? (2 + n) * n : 2 * n);
        return Tensors{normal({logits, n * shape.width}, at::kFloat).div(std::sqrt(n * shape.width)),
                       normal({logits}, at::kFloat), normal({is_last ? 1 : parts}, at::kFloat),
                       normal({shape.width}, at::kFloat), centered ? normal({shape.width}, at::kFloat) : at::Tensor()};
      };
      check(shape, weights_of,
            [&](ops::Streams& streams, const at::Tensor& output, const at::Tensor* x, at::ScalarType type) {
              return streams.read(output, {x[0], x[1], x[2]}, {x[3], 1e-3, type, centered, x[4]});
            });
    }
  }
}

TEST_P(Streams, GatedResidual) {
  for (const Shape& shape : shapes()) {
    const int64_t all = shape.count * shape.width;
    const int64_t rank = between(1, 20);
    const auto weights_of = [&](bool is_last) {
      return Tensors{normal({all}, at::kFloat).mul(0.5),
                     normal({is_last ? rank : rank + shape.count, all}, at::kFloat).mul(shape.count / std::sqrt(all)),
                     normal({all, rank}, at::kFloat).div(std::sqrt(rank))};
    };
    check(shape, weights_of,
          [](ops::Streams& streams, const at::Tensor& output, const at::Tensor* x, at::ScalarType /*type*/) {
            return streams.read(output, {x[0], x[1], x[2]});
          });
  }
}

}  // namespace
}  // namespace depthroute::testing
