// Each fused op against its plain twin, over random odd shapes.

#include "twins.h"

#include <array>
#include <cmath>

#include "ops/adamw/adamw.h"
#include "ops/attention/attention.h"
#include "ops/heads/heads.h"
#include "ops/linear/linear.h"
#include "ops/loss/loss.h"
#include "ops/muon/muon.h"
#include "ops/norm/norm.h"
#include "ops/sum/sum.h"
#include "ops/swiglu/swiglu.h"
#include "support/scratch.h"

namespace depthroute::testing {
namespace {

using Ops = Twins;
INSTANTIATE_TEST_SUITE_P(On, Ops, Ops::builds(), Ops::name);

constexpr int kTrials = 12;

TEST_P(Ops, Linear) {
  // These reach the thin path, several tasks, several runs over the depth, and several blocks of columns.
  std::vector<std::array<int64_t, 3>> shapes = {{1, 70, 33},    {5, 1, 1},      {1100, 24, 40}, {20, 3300, 18},
                                                {9, 1500, 700}, {300, 64, 600}, {2100, 33, 50}};
  for (int trial = 0; trial < kTrials; ++trial) shapes.push_back({between(1, 140), between(1, 90), between(1, 150)});
  for (int trial = 0; trial < kTrials; ++trial) shapes.push_back({between(1, 14), between(1, 200), between(1, 700)});
  for (const auto& [tokens, in, out] : shapes) {
    const bool wide_result = coin();
    const at::Tensor weight = normal({out, in}, coin() ? at::kFloat : dtype());
    expect_agreement(
        {normal({1, tokens, in}, dtype()), weight},
        [&](const Tensors& x, at::ScalarType type) {
          return Tensors{ops::linear(x[0], x[1], wide_result ? at::kFloat : type)};
        },
        1, 1);
  }
}

TEST_P(Ops, AddNorm) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const std::vector<int64_t> shape = {between(1, 3), between(1, 200), columns(2, 150)};
    const at::Tensor stream = normal(shape, at::kFloat, trial % 3 == 0 ? 1e4 : 1);
    const at::Tensor update = coin() ? normal(shape, dtype()) : at::Tensor();
    const at::Tensor gain = normal({shape[2]}, at::kFloat);
    gain[0] = std::array{1.0, 1e-5, 0.0}[trial / 2 % 3];
    expect_agreement({stream, update, gain}, [trial](const Tensors& x, at::ScalarType type) {
      const ops::StreamStep step =
          ops::add_norm(x[0], x[1], {.gain = x[2], .eps = 1e-5, .dtype = type, .output_stays = trial % 2 == 0});
      return Tensors{step.stream, step.normed};
    });
  }
}

TEST_P(Ops, AddNormOfZeroRows) {
  expect_agreement({normal({5, 19}, at::kFloat, 0), normal({19}, at::kFloat)},
                   [](const Tensors& x, at::ScalarType type) {
                     return Tensors{ops::add_norm(x[0], {}, {x[1], 1e-6, type}).normed};
                   });
}

TEST_P(Ops, SwiGlu) {
  const double extreme = dtype() == at::kHalf ? 30 : 200;
  for (int trial = 0; trial < kTrials; ++trial) {
    const at::Tensor input = normal({between(1, 300), 2 * columns(1, 150)}, dtype(), trial % 3 == 0 ? extreme : 2);
    expect_agreement({input}, [](const Tensors& x, at::ScalarType) { return Tensors{ops::swiglu(x[0])}; });
  }
}

TEST_P(Ops, WeightedSum) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const std::vector<int64_t> shape = {between(1, 3), between(1, 200), 3, columns(1, 40)};
    const int64_t count = between(1, 5);
    Tensors inputs = {coin() ? normal({count}, at::kFloat) : at::Tensor()};
    for (int64_t i = 0; i < count; ++i) inputs.push_back(normal(shape, coin() ? at::kFloat : dtype()));
    expect_agreement(
        inputs,
        [](const Tensors& x, at::ScalarType type) {
          Tensors slices;
          for (size_t i = 1; i < x.size(); ++i) slices.push_back(x[i].narrow(2, 1, 2));
          return Tensors{ops::weighted_sum(slices, x[0], type)};
        },
        1, 1);
  }
}

TEST_P(Ops, SplitHeads) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const int64_t rows = between(1, 3);
    const int64_t length = between(1, 120);
    const int64_t width = 2 * columns(2, 40);
    const int64_t heads[3] = {between(1, 4), between(0, 2), between(0, 2)};
    const bool normed = coin();
    const at::Tensor angles = normal({coin() ? 1 : rows, length, width / 2}, at::kFloat, 3);
    const at::Tensor projection = normal({rows, length, (heads[0] + heads[1] + heads[2]) * width}, dtype());
    if (trial % 4 == 0) projection.select(1, 0).zero_();
    const Tensors inputs = {projection, normed ? normal({width}, at::kFloat) : at::Tensor(),
                            normed && heads[1] > 0 ? normal({width}, at::kFloat) : at::Tensor()};
    expect_agreement(inputs, [&](const Tensors& x, at::ScalarType) {
      const at::Tensor turns = beside(x[0], angles);
      const ops::Heads split =
          ops::split_heads(x[0], {heads[0], heads[1], heads[2], width, x[1], x[2], 1e-2}, {turns.cos(), turns.sin()});
      return Tensors{split.queries, split.keys, split.values};
    });
  }
}

TEST_P(Ops, Attention) {
  // ATen's backward pass adds with atomics there.
  expects_same_bits_ = !on_gpu();
  for (int trial = 0; trial < kTrials + 6; ++trial) {
    const int64_t rows = between(1, 3);
    const int64_t length = trial % 6 == 0 ? between(257, 330) : between(1, trial % 6 == 1 ? 3 : 110);
    const int64_t span = length + (coin() ? 0 : between(1, 300));
    const int64_t kv_heads = between(1, 2);
    const int64_t heads = kv_heads * between(1, 3);
    const int64_t width = trial % 5 == 0 ? 64 : between(1, 90);
    const ops::AttentionMask mask = random_mask(rows, length, span, /*with_offsets=*/false);
    const bool extreme = trial % 4 == 3;
    const Tensors inputs = {normal({rows, length, heads, width}, dtype(), extreme ? 60 : 1),
                            normal({rows, kv_heads, span, width}, dtype()),
                            normal({rows, span, kv_heads + 1, width}, dtype())};
    expect_agreement(
        inputs,
        [&](const Tensors& x, at::ScalarType) {
          return Tensors{ops::attention(x[0], x[1].transpose(1, 2), x[2].narrow(2, 1, kv_heads), beside(x[0], mask))};
        },
        extreme ? 4 : 1, extreme ? 10 : 1);
  }
}

TEST_P(Ops, AttentionOfOneToken) {
  expects_same_bits_ = !on_gpu();
  for (int trial = 0; trial < 2 * kTrials; ++trial) {
    const int64_t rows = between(1, 3);
    const int64_t span = trial == 0 ? 2500 : between(1, 600);
    const int64_t kv_heads = between(1, 3);
    const int64_t width = trial % 5 == 0 ? 128 : between(1, 90);
    const ops::AttentionMask mask = random_mask(rows, 1, span, /*with_offsets=*/false);
    const bool extreme = trial % 4 == 3;
    const Tensors inputs = {normal({rows, 1, kv_heads * between(1, 8), width}, dtype(), extreme ? 60 : 1),
                            normal({rows, kv_heads, span, width}, dtype()),
                            normal({rows, span, kv_heads, width}, dtype())};
    expect_agreement(
        inputs,
        [&](const Tensors& x, at::ScalarType) {
          return Tensors{ops::attention(x[0], x[1].transpose(1, 2), x[2], beside(x[0], mask))};
        },
        extreme ? 4 : 1, extreme ? 10 : 1);
  }
}

TEST_P(Ops, AttentionOfRowsWithTheirOwnLengths) {
  for (int trial = 0; trial < 2 * kTrials; ++trial) {
    const int64_t rows = between(1, 3);
    const int64_t length = coin() ? 1 : between(2, 90);
    const int64_t span = length + between(0, 400);
    const int64_t width = columns(1, 70);
    const ops::AttentionMask mask = random_mask(rows, length, span, /*with_offsets=*/true);
    const at::Tensor queries = normal({rows, length, 4, width}, dtype());
    const at::Tensor keys = normal({rows, span, 2, width}, dtype());
    const at::Tensor values = normal({rows, span, 2, width}, dtype());
    const at::Tensor got =
        ops::attention(placed(queries), placed(keys), placed(values), beside(placed(keys), mask)).cpu();
    for (int64_t row = 0; row < rows; ++row) {
      const auto own = [row](const at::Tensor& tensor) { return tensor.narrow(0, row, 1); };
      const auto cut = [&](const at::Tensor& tensor) {
        return own(tensor).narrow(1, 0, mask.offsets[row].item<int64_t>() + length).to(at::kFloat);
      };
      const at::Tensor starts = mask.document_starts.defined() ? own(mask.document_starts) : at::Tensor();
      EXPECT_TRUE(is_near(own(got), ops::attention_plain(own(queries).to(at::kFloat), cut(keys), cut(values), {starts}),
                          tolerance(), 1));
    }
  }
}

TEST_P(Ops, CrossEntropy) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const int64_t tokens = trial == 0 ? 1100 : between(1, 90);
    const int64_t width = between(1, 70);
    const int64_t vocabulary = trial == 1 ? 3500 : between(2, 200);
    const at::Tensor targets = integers({1, tokens}, -1, vocabulary - 1);
    // In training, ATen's product rounds the logits to the narrow type.
    const bool extreme = trial % 4 == 2 && (on_cpu_kernels() || dtype() == at::kFloat);
    const at::Tensor hidden = normal({1, tokens, width}, dtype(), extreme ? 30 : 1);
    const at::Tensor head = normal({vocabulary, width}, dtype()).to(coin() ? at::kFloat : dtype());
    expect_agreement(
        {hidden, head},
        [&](const Tensors& x, at::ScalarType) {
          return Tensors{ops::cross_entropy(x[0], x[1], beside(x[0], targets), 0.25)};
        },
        4);
    EXPECT_TRUE(is_near(ops::log_probabilities(placed(hidden), placed(head), placed(targets)).cpu(),
                        ops::log_probabilities_plain(hidden.to(at::kFloat), head, targets), 1e-5, 1));
  }
}

TEST_P(Ops, AdamW) {
  std::vector<ops::AdamWSlot> fused;
  std::vector<ops::AdamWSlot> plain;
  for (const int64_t size : {1, 37, 70001}) {
    const at::Tensor weight = normal({size}, at::kFloat);
    const auto zeros = [&] { return weight.new_zeros({size}); };
    const double rate = 0.01 * static_cast<double>(between(1, 9));
    const double decay = coin() ? 0.5 : 0;
    plain.push_back({weight.clone(), zeros(), zeros(), zeros(), rate, decay});
    fused.push_back({placed(weight), placed(zeros()), placed(zeros()), placed(zeros()), rate, decay});
  }
  for (int64_t number = 1; number <= 6; ++number) {
    const bool skips = number == 6;
    const at::Tensor before = fused[1].weight.clone();
    Tensors gradients = {{}};
    for (size_t i = 0; i < fused.size(); ++i) {
      gradients.push_back(
          fused[i].gradient.copy_(plain[i].gradient.copy_(normal(plain[i].weight.sizes(), at::kFloat))));
    }
    const at::Tensor squares = ops::squared_norms(gradients, before.device()).cpu();
    EXPECT_EQ(squares[0].item<float>(), 0);
    for (size_t i = 0; i < plain.size(); ++i)
      EXPECT_TRUE(is_near(squares[i + 1], plain[i].gradient.square().sum(), 1e-5));

    const auto step = [&](const at::Tensor& like) {
      const auto scalar = [&](double value) { return like.new_full({}, value); };
      return ops::AdamWStep{0.9,          0.95, 0.1, scalar(number), scalar(1.0 / number), scalar(skips ? NAN : number),
                            scalar(skips)};
    };
    ops::adamw(fused, step(before));
    ops::adamw_plain(plain, step(squares));
    EXPECT_EQ(fused[1].weight.equal(before), skips);
  }
  for (size_t i = 0; i < fused.size(); ++i) {
    EXPECT_TRUE(is_near(fused[i].weight.cpu(), plain[i].weight, 1e-5));
    EXPECT_TRUE(is_near(fused[i].first_moment.cpu(), plain[i].first_moment, 1e-5));
    EXPECT_TRUE(is_near(fused[i].second_moment.cpu(), plain[i].second_moment, 1e-5));
  }
}

TEST_P(Ops, Muon) {
  // Wide, tall and square, with several bands of rows; two that stack; and one whose gradient is zero.
  std::vector<std::array<int64_t, 2>> shapes = {{1, 9}, {50, 131}, {131, 50}, {24, 40}, {24, 40}, {7, 5}, {17, 17}};
  for (int trial = 0; trial < 4; ++trial) shapes.push_back({between(1, 30), between(50, 110)});
  std::vector<ops::MuonSlot> fused;
  std::vector<ops::MuonSlot> plain;
  for (const auto& shape : shapes) {
    const at::Tensor weight = normal(shape, at::kFloat).mul(0.01);
    const auto zeros = [&] { return weight.new_zeros(shape); };
    plain.push_back({weight.clone(), zeros(), zeros(), 0.1, 0.5});
    fused.push_back({placed(weight), placed(zeros()), placed(zeros()), 0.1, 0.5});
  }
  for (int64_t number = 1; number <= 4; ++number) {
    const bool skips = number == 4;
    const at::Tensor before = fused[1].weight.clone();
    for (size_t i = 0; i < fused.size(); ++i) {
      fused[i].gradient.copy_(plain[i].gradient.copy_(normal(shapes[i], at::kFloat).mul(i == 5 ? 0 : 1)));
    }
    const auto step = [&](const at::Tensor& like, at::ScalarType type) {
      const auto scalar = [&](double value) { return like.new_full({}, value); };
      return ops::MuonStep{type, scalar(1.0 / number), scalar(skips ? NAN : number), scalar(skips)};
    };
    // Alone, a matrix is shared by the threads.
    ops::muon({fused[2]}, step(before, dtype()));
    std::vector<ops::MuonSlot> others = fused;
    others.erase(others.begin() + 2);
    ops::muon(others, step(before, dtype()));
    for (const ops::MuonSlot& slot : plain) ops::muon_plain({slot}, step(slot.weight, at::kFloat));
    EXPECT_EQ(fused[1].weight.equal(before), skips);
  }
  for (size_t i = 0; i < fused.size(); ++i) {
    EXPECT_TRUE(is_near(fused[i].weight.cpu(), plain[i].weight, 5 * tolerance())) << i;
    EXPECT_TRUE(is_near(fused[i].momentum.cpu(), plain[i].momentum, 1e-5)) << i;
  }
}

TEST_P(Ops, WrongShapesNameTheOp) {
  const at::Tensor x = normal({2, 6}, dtype());
  EXPECT_THAT([&] { ops::linear(x, normal({3, 5}, dtype())); }, fails_with("linear: the weight is"));
  if (on_cpu_kernels()) {
    EXPECT_THAT([&] { ops::cross_entropy(x, normal({3, 6}, dtype()), integers({2}, 3, 3), 1); },
                fails_with("the target 3"));
  }
  EXPECT_THAT([] { ops::set_instruction_set("mmx"); }, fails_with("portable"));
}

}  // namespace
}  // namespace depthroute::testing
