#include "ops/readout/readout.h"

#include "twins.h"

namespace depthroute::testing {
namespace {

// What one readout of a chain takes.
struct Link {
  enum class Source : std::uint8_t { none, update, other };
  Source source = Source::none;
  int64_t first_reader = 0;
  int64_t end_reader = 0;
};

struct Chain {
  std::vector<int64_t> shape;
  std::vector<Link> links;
  bool add = true;
  bool null = false;
  bool gate = false;
  bool sum_sources = false;
  double query_size = 1;
  int64_t heads = 1;
};

class Readout : public Twins {
 protected:
  static constexpr size_t kShared = 2;
  static constexpr size_t kPerLink = 5;

  Chain random_chain(int64_t readouts, int64_t tokens, int64_t width) {
    Chain chain = {.shape = {1, tokens, width},
                   .links = {},
                   .add = between(0, 2) > 0,
                   .null = coin(),
                   .gate = coin(),
                   .sum_sources = coin()};
    for (int64_t index = 0; index < readouts; ++index) {
      Link link = {chain.add && coin() ? Link::Source::update : Link::Source::other, index, readouts};
      const int64_t oddity = index == 0 && !chain.add ? 0 : between(0, 9);
      if (oddity == 1) link.source = Link::Source::none;
      if (oddity == 2) link.first_reader = between(index, readouts - 1);
      if (oddity == 3) link.end_reader = between(index + 1, readouts);
      chain.links.push_back(link);
    }
    return chain;
  }

  // The queries and the stream, then each link's update, source, null source, gate and gain.
  Tensors random_inputs(const Chain& chain) {
    const int64_t width = chain.shape.back();
    // Rounded beforehand, as the kernels would round them.
    const at::Tensor queries = normal({std::ssize(chain.links), width}, dtype(), chain.query_size / std::sqrt(width));
    Tensors inputs = {queries.to(at::kFloat), chain.add ? normal(chain.shape, at::kFloat) : at::Tensor()};
    for (const Link& link : chain.links) {
      inputs.push_back(chain.add ? normal(chain.shape, dtype()) : at::Tensor());
      inputs.push_back(link.source == Link::Source::other ? normal(chain.shape, dtype(), coin() ? 1 : 3)
                                                          : at::Tensor());
      inputs.push_back(chain.null ? normal({width}, dtype()).to(at::kFloat) : at::Tensor());
      inputs.push_back(chain.gate ? normal({}, at::kFloat) : at::Tensor());
      inputs.push_back(normal({width}, at::kFloat));
    }
    return inputs;
  }

  static Op run(const Chain& chain, size_t used_outputs = SIZE_MAX) {
    return [chain, used_outputs](const Tensors& x, at::ScalarType type) {
      const std::unique_ptr<ops::Readouts> readouts =
          ops::begin_readouts({x[0], type, chain.shape[1], chain.sum_sources, chain.heads});
      at::Tensor stream = x[1];
      Tensors outputs;
      for (size_t index = 0; index < chain.links.size(); ++index) {
        const Link& link = chain.links[index];
        const at::Tensor* own = &x[kShared + index * kPerLink];
        const ops::Source source = {link.source == Link::Source::update ? own[0] : own[1], link.first_reader,
                                    link.end_reader};
        const ops::StreamStep step = readouts->next({stream, own[0], source, own[2], own[3], {own[4], 1e-2, type}});
        stream = step.stream;
        outputs.push_back(step.normed);
      }
      outputs.push_back(stream);
      outputs.resize(std::min(used_outputs, outputs.size()));
      return outputs;
    };
  }

  static void expect_outputs_agree(const Chain& chain, const Tensors& inputs) {
    Tensors on_device;
    for (const at::Tensor& input : inputs) on_device.push_back(placed(input));
    const Tensors got = run(chain)(on_device, dtype());
    ops::set_kernels(ops::Kernels::plain);
    const Tensors expected = run(chain)(inputs, at::kFloat);
    ops::set_kernels(ops::Kernels::fused);
    for (size_t i = 0; i < chain.links.size(); ++i) EXPECT_TRUE(is_near(got[i].cpu(), expected[i], 4 * tolerance()));
  }

  void expect_chain_agrees(const Chain& chain, const Tensors& inputs, double slack = 2,
                           size_t used_outputs = SIZE_MAX) {
    expect_agreement(inputs, run(chain, used_outputs), slack, 1);
  }
};

INSTANTIATE_TEST_SUITE_P(On, Readout, Readout::builds(), Readout::name);

TEST_P(Readout, AgreesWithTheStackedFormula) {
  for (int trial = 0; trial < 10; ++trial) {
    const Chain chain =
        random_chain(between(1, 20), between(1, 150), trial % 4 == 0 ? columns(130, 300) : columns(4, 70));
    expect_chain_agrees(chain, random_inputs(chain));
  }
}

TEST_P(Readout, AgreesOnAFewTokensWithoutGradients) {
  const at::NoGradGuard no_gradients;
  for (int trial = 0; trial < 30; ++trial) {
    Chain chain = random_chain(between(1, 40), between(1, 32), trial % 4 == 0 ? columns(130, 600) : columns(4, 70));
    chain.query_size = trial % 5 == 0 ? 300 : 1;
    const Tensors inputs = random_inputs(chain);
    for (const at::Tensor& input : inputs) {
      if (trial % 3 == 0 && input.defined() && input.dim() == 3 && coin()) input.select(1, 0).zero_();
    }
    expect_outputs_agree(chain, inputs);
  }
}

TEST_P(Readout, AgreesWithSeveralHeads) {
  for (int trial = 0; trial < 8; ++trial) {
    const int64_t heads = trial == 0 ? 19 : between(2, 5);
    Chain chain =
        random_chain(between(1, 20), between(1, trial % 2 == 0 ? 150 : 32), heads * columns(1, trial < 4 ? 9 : 70));
    chain.heads = heads;
    const Tensors inputs = random_inputs(chain);
    expect_chain_agrees(chain, inputs);
    const at::NoGradGuard no_gradients;
    expect_outputs_agree(chain, inputs);
  }
}

// At this width a head is whole panels on every instruction set, and so gets a product of its own.
TEST_P(Readout, AgreesWithWideHeads) {
  Chain chain = random_chain(19, 75, 3 * 64);
  chain.heads = 3;
  expect_chain_agrees(chain, random_inputs(chain));
}

TEST_P(Readout, AgreesOverManyReadouts) {
  const Chain chain = random_chain(67, 19, 22);
  expect_chain_agrees(chain, random_inputs(chain));
}

TEST_P(Readout, SurvivesExtremeScores) {
  Chain chain = random_chain(14, 70, 24);
  chain.query_size = 300;
  const Tensors inputs = random_inputs(chain);
  expect_outputs_agree(chain, inputs);
  // Scores this large magnify the rounding of a nearly cancelled gradient by as much.
  expect_chain_agrees(chain, inputs, dtype() == at::kHalf ? 60 : 30);
}

TEST_P(Readout, TakesZeroRowsAndZeroQueries) {
  Chain chain = random_chain(14, 33, 20);
  chain.query_size = 0;
  const Tensors inputs = random_inputs(chain);
  for (const at::Tensor& input : inputs) {
    if (input.defined() && input.dim() == 3) input.select(1, between(0, 1)).zero_();
  }
  expect_chain_agrees(chain, inputs);
}

TEST_P(Readout, LaterReadoutsMayGoUnused) {
  const Chain chain = random_chain(20, 21, 18);
  for (const size_t used : {3, 6, 14}) expect_chain_agrees(chain, random_inputs(chain), 2, used);
}

}  // namespace
}  // namespace depthroute::testing
