#pragma once

// From a token's logits to mHC's coefficients, and back, for the CPU's kernels and the GPU's alike. `Math::Value` holds
// one token on a GPU, and a vector of tokens on a CPU. The includer defines DEPTHROUTE_DEVICE and DEPTHROUTE_UNROLLED.
//
// For n streams there are n logits that read, then maybe n that write, then maybe n² that Sinkhorn's iteration turns
// into a mix. It divides rows and columns by their sums in turn. The backward pass runs it again, notes only those
// sums, and multiplies its way back through them.

#include "ops/streams/sinkhorn_constants.h"

namespace depthroute::ops {

// The n × n mix in registers. An identity block fills it up to N × N, and changes nothing.
template <int N, typename Math>
struct MixMatrix {
  using Value = typename Math::Value;

  Value at[N][N];

  template <bool ByRows>
  DEPTHROUTE_DEVICE Value& entry(int line, int place) {
    return ByRows ? at[line][place] : at[place][line];
  }

  // Calls body(entry, its place among the n²) for those that are no filling.
  template <typename Body>
  DEPTHROUTE_DEVICE void each(int n, const Body& body) {
    DEPTHROUTE_UNROLLED for (int i = 0; i < N; ++i) {
      DEPTHROUTE_UNROLLED for (int j = 0; j < N; ++j) {
        if (i < n && j < n) body(at[i][j], i * n + j);
      }
    }
  }

  template <typename Logit>
  DEPTHROUTE_DEVICE void set_to_softmax(int n, const Logit& logit) {
    DEPTHROUTE_UNROLLED for (int i = 0; i < N; ++i) {
      DEPTHROUTE_UNROLLED for (int j = 0; j < N; ++j) {
        at[i][j] = i < n && j < n ? logit(i * n + j) : Math::constant(i == j ? 0 : -1e30F);
      }
      Value peak = at[i][0];
      DEPTHROUTE_UNROLLED for (int j = 1; j < N; ++j) peak = Math::max(peak, at[i][j]);
      DEPTHROUTE_UNROLLED for (int j = 0; j < N; ++j) at[i][j] = Math::exp(at[i][j] - peak);
    }
    normalize<true>(0, [](int /*line*/, Value /*sum*/) {});
  }

  template <bool ByRows, typename Note>
  DEPTHROUTE_DEVICE void normalize(float eps, const Note& note) {
    DEPTHROUTE_UNROLLED for (int line = 0; line < N; ++line) {
      Value sum = Math::constant(eps);
      DEPTHROUTE_UNROLLED for (int i = 0; i < N; ++i) sum += entry<ByRows>(line, i);
      note(line, sum);
      const Value factor = 1.0F / sum;
      DEPTHROUTE_UNROLLED for (int i = 0; i < N; ++i) entry<ByRows>(line, i) *= factor;
    }
  }

  // Takes this matrix and its gradient back to before a `normalize`.
  template <bool ByRows, typename Noted>
  DEPTHROUTE_DEVICE void undo(MixMatrix& gradient, const Noted& noted) {
    DEPTHROUTE_UNROLLED for (int line = 0; line < N; ++line) {
      Value along = Math::constant(0);
      DEPTHROUTE_UNROLLED for (int i = 0; i < N; ++i) {
        along += gradient.template entry<ByRows>(line, i) * entry<ByRows>(line, i);
      }
      const Value sum = noted(line);
      const Value factor = 1.0F / sum;
      DEPTHROUTE_UNROLLED for (int i = 0; i < N; ++i) {
        Value& own = gradient.template entry<ByRows>(line, i);
        own = (own - along) * factor;
        entry<ByRows>(line, i) *= sum;
      }
    }
  }

  template <typename Logit, typename Note>
  DEPTHROUTE_DEVICE void set_to_sinkhorn(int n, const Logit& logit, const Note& note) {
    set_to_softmax(n, logit);
    each(n, [](Value& value, int /*place*/) { value += kHyperEps; });
    DEPTHROUTE_ROLLED for (int round = 0; round < kSinkhornRounds; ++round) {
      if (round > 0) normalize<true>(kHyperEps, [&](int line, Value sum) { note(2 * round * N + line, sum); });
      normalize<false>(kHyperEps, [&](int line, Value sum) { note((2 * round + 1) * N + line, sum); });
    }
  }
};

template <typename Math>
DEPTHROUTE_DEVICE typename Math::Value sigmoid_of(typename Math::Value x) {
  return 1.0F / (Math::exp(-x) + 1.0F);
}

// Calls put(k, coefficient) for each of the `count` logits.
template <int N, typename Math, typename Logit, typename Put>
DEPTHROUTE_DEVICE void hyper_coefficients(int n, int count, const Logit& logit, const Put& put) {
  using Value = typename Math::Value;
  DEPTHROUTE_ROLLED for (int k = 0; k < count && k < 2 * n; ++k) {
    const Value share = sigmoid_of<Math>(logit(k));
    put(k, k < n ? share + kHyperEps : share * 2.0F);
  }
  if (count <= 2 * n) return;
  MixMatrix<N, Math> mix;
  mix.set_to_sinkhorn(n, [&](int place) { return logit(2 * n + place); }, [](int /*index*/, Value /*sum*/) {});
  mix.each(n, [&](Value value, int place) { put(2 * n + place, value); });
}

// Turns each gradient(k), which is a reference, from the coefficient's into the logit's. So is noted(i), for each i
// below sinkhorn_sums(N).
template <int N, typename Math, typename Logit, typename Gradient, typename Noted>
DEPTHROUTE_DEVICE void hyper_coefficients_backward(int n, int count, const Logit& logit, const Gradient& gradient,
                                                   const Noted& noted) {
  using Value = typename Math::Value;
  DEPTHROUTE_ROLLED for (int k = 0; k < count && k < 2 * n; ++k) {
    const Value share = sigmoid_of<Math>(logit(k));
    gradient(k) *= share * (1.0F - share) * (k < n ? 1.0F : 2.0F);
  }
  if (count <= 2 * n) return;
  const auto mix_logit = [&](int place) { return logit(2 * n + place); };
  MixMatrix<N, Math> mix;
  mix.set_to_sinkhorn(n, mix_logit, [&](int index, Value sum) { noted(index) = sum; });
  MixMatrix<N, Math> result = {};
  result.each(n, [&](Value& value, int place) { value = gradient(2 * n + place); });
  DEPTHROUTE_ROLLED for (int round = kSinkhornRounds - 1; round >= 0; --round) {
    mix.template undo<false>(result, [&](int line) { return noted((2 * round + 1) * N + line); });
    if (round > 0) mix.template undo<true>(result, [&](int line) { return noted(2 * round * N + line); });
  }
  // Afresh, since subtracting eps would lose the small entries.
  mix.set_to_softmax(n, mix_logit);
  mix.template undo<true>(result, [](int /*line*/) { return Math::constant(1); });
  DEPTHROUTE_UNROLLED for (int i = 0; i < N; ++i) {
    DEPTHROUTE_UNROLLED for (int j = 0; j < N; ++j) result.at[i][j] *= mix.at[i][j];
  }
  result.each(n, [&](Value value, int place) { gradient(2 * n + place) = value; });
}

}  // namespace depthroute::ops
