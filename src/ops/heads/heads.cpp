#include "ops/heads/heads.h"

#include <ATen/ops/cat.h>
#include "ops/autograd.h"
#include "ops/cpu/tensors.h"
#include "ops/cuda/ops.h"
#include "ops/expect.h"
#include "ops/heads/heads_kernel.h"
#include "ops/norm/norm.h"

namespace depthroute::ops {
namespace {

at::Tensor norm_and_rotate(const at::Tensor& heads, const at::Tensor& gain, double eps, const Rotation& rotation) {
  if (!rotation.cosines.defined()) return heads;
  const at::Tensor normed = gain.defined() ? unit_rms(heads, eps).mul(gain) : heads.to(at::kFloat);
  const std::vector<at::Tensor> halves = normed.chunk(2, -1);
  const at::Tensor cosines = rotation.cosines.unsqueeze(2);
  const at::Tensor sines = rotation.sines.unsqueeze(2);
  const at::Tensor low = halves[0].mul(cosines).sub(halves[1].mul(sines));
  const at::Tensor high = halves[1].mul(cosines).add(halves[0].mul(sines));
  return at::cat({low, high}, -1).to(heads.scalar_type());
}

}  // namespace

Heads split_heads_plain(const at::Tensor& projection, const HeadLayout& layout, const Rotation& rotation) {
  const std::vector<at::Tensor> parts =
      projection.unflatten(2, {-1, layout.head_width})
          .split_with_sizes({layout.query_heads, layout.key_heads, layout.value_heads}, 2);
  Heads heads;
  heads.queries = norm_and_rotate(parts[0], layout.query_gain, layout.eps, rotation);
  if (layout.key_heads > 0) heads.keys = norm_and_rotate(parts[1], layout.key_gain, layout.eps, rotation);
  if (layout.value_heads > 0) heads.values = parts[2];
  return heads;
}

namespace {

void check(const at::Tensor& projection, const HeadLayout& layout, const Rotation& rotation) {
  const int64_t heads = layout.query_heads + layout.key_heads + layout.value_heads;
  const int64_t rows = projection.size(0);
  const int64_t length = projection.size(1);
  expect_on(projection.device(), "split_heads", "the projection", projection, {rows, length, heads * layout.head_width},
            projection.scalar_type());
  if (!rotation.cosines.defined()) return;
  require(layout.head_width % 2 == 0, "split_heads: the head width ", layout.head_width, " is odd");
  for (const at::Tensor* gain : {&layout.query_gain, &layout.key_gain}) {
    expect_on(projection.device(), "split_heads", "a gain", *gain, {layout.head_width}, at::kFloat);
  }
  for (const at::Tensor* table : {&rotation.cosines, &rotation.sines}) {
    expect_on(projection.device(), "split_heads", "the rotation", *table,
              {rotation.cosines.size(0) == 1 ? 1 : rows, length, layout.head_width / 2}, at::kFloat);
  }
}

// A tensor [rows, length, heads, head width] as one row for each token.
cpu::Rows token_rows(const at::Tensor& heads) {
  if (!heads.defined()) return {};
  return {heads.data_ptr(), heads.size(2) * heads.size(3), cpu::type_of(heads.scalar_type())};
}

}  // namespace

Heads split_heads(const at::Tensor& projection, const HeadLayout& layout, const Rotation& rotation) {
  const bool turns = rotation.cosines.defined();
  require(turns || !(layout.query_gain.defined() || layout.key_gain.defined()), "split_heads: a norm needs a rotation");
  // Without a rotation the twin only takes views.
  const bool on_gpu = turns && cuda::has_kernels_for(projection);
  if (!on_gpu && !cpu::has_kernels_for(projection)) return split_heads_plain(projection, layout, rotation);
  check(projection, layout, rotation);
  if (on_gpu) return cuda::split_heads(projection, layout, rotation);
  const at::Tensor input = projection.contiguous();
  const Tensors tables = {cpu::dense(layout.query_gain), cpu::dense(layout.key_gain), cpu::dense(rotation.cosines),
                          cpu::dense(rotation.sines)};
  const cpu::HeadGeometry geometry = {.tokens = cpu::row_count(input),
                                      .head_width = layout.head_width,
                                      .heads = {layout.query_heads, layout.key_heads, layout.value_heads},
                                      .gains = {cpu::floats_of(tables[0]), cpu::floats_of(tables[1])},
                                      .eps = static_cast<float>(layout.eps),
                                      .cosines = cpu::floats_of(tables[2]),
                                      .sines = cpu::floats_of(tables[3]),
                                      .rotations = turns ? cpu::row_count(tables[2]) : 0};
  const auto new_heads = [rows = input.size(0), length = input.size(1), dtype = input.scalar_type(),
                          geometry](int part) {
    const int64_t count = geometry.heads[part];
    return count > 0 ? cpu::empty({rows, length, count, geometry.head_width}, dtype) : at::Tensor();
  };
  const auto heads_in_place = [&input, width = layout.head_width](int64_t first, int64_t count) {
    if (count == 0) return at::Tensor();
    return cpu::alias(input, {input.size(0), input.size(1), count, width},
                      {input.size(1) * input.size(2), input.size(2), width, 1}, first * width);
  };
  Heads heads = {turns ? new_heads(0) : heads_in_place(0, layout.query_heads),
                 turns ? new_heads(1) : heads_in_place(layout.query_heads, layout.key_heads),
                 heads_in_place(layout.query_heads + layout.key_heads, layout.value_heads)};
  if (turns) {
    cpu::launch(cpu::SplitHeads{geometry, cpu::rows_of(input), {token_rows(heads.queries), token_rows(heads.keys)}});
  }

  if (!at::GradMode::is_enabled()) return heads;
  record("split_heads", {projection, layout.query_gain, layout.key_gain}, {heads.queries, heads.keys, heads.values},
         [input, tables, geometry, new_heads](const Tensors& gradients) {
           Tensors parts;
           for (int part = 0; part < 3; ++part) {
             const bool unused = !gradients[part].defined() && geometry.heads[part] > 0;
             parts.push_back(unused ? new_heads(part).zero_() : cpu::dense(gradients[part]));
           }
           const at::Tensor result = cpu::reuse_or_empty(input);
           const at::Tensor gains = cpu::empty({2, geometry.head_width}, at::kFloat);
           cpu::launch(cpu::SplitHeadsBackward{geometry,
                                               cpu::rows_of(input),
                                               {token_rows(parts[0]), token_rows(parts[1]), token_rows(parts[2])},
                                               cpu::rows_of(result),
                                               cpu::floats_of(gains)});
           return Tensors{result, cpu::alias(gains, {geometry.head_width}, {1}),
                          cpu::alias(gains, {geometry.head_width}, {1}, geometry.head_width)};
         });
  return heads;
}

}  // namespace depthroute::ops
