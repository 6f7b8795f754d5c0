#include "ops/weight.h"

#include <ATen/ops/cat.h>

#include "ops/embedding/embedding.h"
#include "ops/linear/linear.h"
#include "ops/loss/loss.h"
#include "twins.h"

namespace depthroute::testing {
namespace {

using Weights = Twins;
INSTANTIATE_TEST_SUITE_P(On, Weights, Weights::builds(), Weights::name);

// Leaves that lie end to end.
Tensors leaves_of(const at::Tensor& whole, at::IntArrayRef heights) {
  Tensors parts;
  for (const at::Tensor& part : whole.split_with_sizes(heights)) parts.push_back(part.tensor_data().requires_grad_());
  return parts;
}

TEST_P(Weights, JoinRowsCopiesOnlyWhatLiesApart) {
  const at::Tensor whole = normal({7, 3}, dtype());
  const Tensors parts = leaves_of(whole, {2, 5});
  const at::Tensor joined = ops::join_rows(parts);
  EXPECT_EQ(joined.data_ptr(), whole.data_ptr());
  EXPECT_TRUE(ops::join_rows({whole[0], whole[1]}).is_set_to(whole.flatten().narrow(0, 0, 6)));
  EXPECT_TRUE(ops::join_rows({parts[1], parts[0]}).equal(whole.roll(-2, 0)));
  joined.mul(whole).sum().backward();
  for (const at::Tensor& part : parts) EXPECT_TRUE(part.grad().equal(part));
}

TEST_P(Weights, LaterPassesAddToTheGradientWhereItLies) {
  for (const int frozen : {-1, 0, 1}) {
    const Tensors parts = leaves_of(placed(normal({37, 21}, at::kFloat)), {16, 5, 16});
    if (frozen >= 0) parts[frozen].requires_grad_(false);
    const ops::Weight weight(parts);
    at::Tensor expected = normal({37, 21}, at::kFloat, 0);
    const void* address = nullptr;
    for (int pass = 0; pass < 3; ++pass) {
      // Enough, in the last pass, for the threads to share them.
      const int64_t tokens = pass == 2 ? 1300 : 50;
      const at::Tensor input = normal({tokens, 21}, dtype());
      const at::Tensor seed = normal({tokens, 37}, dtype());
      // The middle pass takes the parts one by one.
      Tensors outputs;
      for (size_t index = 0; index < (pass == 1 ? parts.size() : 1); ++index) {
        outputs.push_back(ops::linear(placed(input), pass == 1 ? weight.part(index) : weight));
      }
      at::cat(outputs, 1).backward(placed(seed));
      expected.add_(seed.to(at::kFloat).t().mm(input.to(at::kFloat)));
      if (pass == 0) address = parts[2].grad().data_ptr();
      EXPECT_EQ(parts[2].grad().data_ptr(), address);
    }
    const Tensors wanted = expected.split_with_sizes({16, 5, 16});
    for (int index = 0; index < 3; ++index) {
      ASSERT_EQ(parts[index].grad().defined(), index != frozen);
      if (index == frozen) continue;
      EXPECT_TRUE(is_near(parts[index].grad().cpu(), wanted[index], tolerance()));
    }
  }
}

TEST_P(Weights, ATiedTableGetsTheEmbeddingsGradientAndTheHeads) {
  for (int trial = 0; trial < 4; ++trial) {
    const int64_t vocabulary = between(2, 60);
    const at::Tensor ids = integers({2, between(1, 90)}, 0, vocabulary - 1);
    expect_agreement(
        {normal({vocabulary, between(1, 40)}, dtype(), 0.3).to(at::kFloat)},
        [&](const Tensors& x, at::ScalarType type) {
          const at::Tensor rows = ops::embedding(x[0], beside(x[0], ids));
          return Tensors{rows, ops::cross_entropy(rows.to(type), x[0], beside(x[0], ids.flip(1)), 0.5)};
        },
        2);
  }
}

TEST_P(Weights, KeepTheirRoundedCopyAtOneAddress) {
  const at::Tensor master = placed(normal({6, 8}, at::kFloat));
  const ops::Weight weight(leaves_of(master, {2, 4}));
  const ops::Weight part = weight.part(1);
  weight.keep_rounded();
  const void* address = part.rounded(at::kBFloat16).data_ptr();
  const at::Tensor before = master.to(at::kBFloat16);
  master.neg_();
  EXPECT_TRUE(weight.rounded(at::kBFloat16).equal(before));
  weight.keep_rounded();
  EXPECT_TRUE(part.rounded(at::kBFloat16).equal(before.slice(0, 2).neg()));
  EXPECT_EQ(part.rounded(at::kBFloat16).data_ptr(), address);
}

}  // namespace
}  // namespace depthroute::testing
