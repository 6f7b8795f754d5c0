#pragma once

namespace depthroute::ops {

// As in DeepSeek-V4.
constexpr float kHyperEps = 1e-6F;
constexpr int kSinkhornRounds = 20;

// The sums that the backward pass notes, for a matrix of so many rows.
constexpr int sinkhorn_sums(int size) { return 2 * kSinkhornRounds * size; }

}  // namespace depthroute::ops
