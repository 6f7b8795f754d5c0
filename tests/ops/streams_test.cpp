#include "ops/stream_ops.h"

namespace depthroute::testing {
namespace {

using Streams = StreamOps;
INSTANTIATE_TEST_SUITE_P(On, Streams, Streams::builds(), Streams::name);

TEST_P(Streams, AgreeWithTheirTwins) {
  // Few tokens and several blocks of them; the unrolled four streams, and the least and the most.
  const int64_t many = on_cuda_kernels() ? 5 : 75;
  for (const Shape& shape : std::vector<Shape>{{1, 4, columns(8, 40), 3},
                                               {many, 4, columns(8, 70), 5},
                                               {3, 2, columns(8, 20), 1},
                                               {many / 2, 3, columns(8, 40), 4},
                                               {6, 5, columns(8, 20), 2},
                                               {2, 8, columns(8, 20), 3}}) {
    for (const bool mixes : {true, false}) check_hyper_connections(shape, mixes);
    check_gated_residual(shape);
  }
}

}  // namespace
}  // namespace depthroute::testing
