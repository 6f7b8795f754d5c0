#pragma once

// Checks of the ops behind `mudd` and `value-embedding` against their twins, for any shape.

#include "ops/dense_mix/dense_mix.h"
#include "ops/embedding/value_embedding.h"
#include "ops/twins.h"

namespace depthroute::testing {

class DenseAndValueOps : public Twins {
 protected:
  // Two calls on the same states: one with four ways, and one with a single way and one more state. The second way
  // has a LayerNorm, the third may go unused, and the fourth has no norm.
  void check_dense_mix(const std::vector<int64_t>& shape, int64_t states) {
    const auto weights = [&](int64_t ways, int64_t count) {
      std::vector<int64_t> sizes = shape;
      sizes.back() = ways * count;
      return normal(sizes, at::kFloat, 1 / std::sqrt(count));
    };
    Tensors inputs = {weights(4, states), weights(1, states + 1)};
    for (int vector = 0; vector < 4; ++vector) inputs.push_back(normal({shape.back()}, at::kFloat));
    for (int64_t state = 0; state <= states; ++state) inputs.push_back(normal(shape, at::kFloat));
    expect_agreement(inputs, [uses_all = coin(), stays = coin()](const Tensors& x, at::ScalarType type) {
      const ops::Norm rms = {.gain = x[2], .eps = 1e-3, .dtype = type, .output_stays = stays};
      const ops::Norm layer_norm = {x[3], 1e-3, type, true, x[4]};
      const ops::Norm none = {{}, 0, at::kFloat};
      Tensors mixed(x.begin() + 6, x.end() - 1);
      Tensors results = ops::dense_mix(mixed, x[0], {rms, layer_norm, uses_all ? rms : none, none});
      if (!uses_all) results[2] = at::Tensor();
      mixed.push_back(x.back());
      results.push_back(ops::dense_mix(mixed, x[1], {{x[5], 1e-3, type}})[0]);
      return results;
    });
  }

  // The values are a slice of a wider projection. Ids repeat, and the table is read twice, as by two passes of a step.
  void check_value_embedding(int64_t rows, int64_t length, int64_t heads, int64_t head_width) {
    const int64_t height = between(1, 40);
    const at::Tensor ids = integers({rows, length}, 0, height - 1);
    const Tensors inputs = {normal({rows, length, heads + 1, head_width}, dtype()),
                            normal({height, heads * head_width}, coin() ? dtype() : at::kFloat),
                            normal({rows, length, between(12, 40)}, dtype()), normal({heads, 12}, at::kFloat, 0.3)};
    expect_agreement(inputs, [&](const Tensors& x, at::ScalarType) {
      const auto embed = [&](const at::Tensor& values, const at::Tensor& tokens) {
        return ops::add_value_embedding(values, x[1], beside(values, tokens), x[2], x[3]);
      };
      return Tensors{embed(x[0].clone().narrow(2, 1, heads), ids),
                     embed(x[0].narrow(2, 0, heads).clone(), ids.flip(1))};
    });
  }
};

}  // namespace depthroute::testing
