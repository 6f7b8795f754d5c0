// The gated residual's read, on blocks of tokens. The normalised streams and their gates exist only in the cache, and
// the backward pass makes them again.

#include "ops/streams/stream_rows.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

constexpr int64_t kBlock = 24;

// The gates' exponentials leave the memory idle, so their loops ask for the same token of the next block.
const float* next_streams(const StreamRows& op, int64_t token) {
  return row<float>(op.stored, lesser(token + kBlock, op.tokens - 1));
}

// Gives each stream's inverse RMS in `factors`. `normed` may be `streams`.
void normalize(const GateRead& op, const float* streams, float* normed, float* factors) {
  const int64_t width = op.streams.width;
  for (int64_t i = 0; i < op.streams.count; ++i, streams += width, normed += width) {
    factors[i] = inverse_rms(dot_rows(streams, streams, width), width, op.streams.eps);
    for_vectors(width, [=, offset = op.gain_offset + i * width, factor = factors[i]](int64_t column, int64_t count) {
      const Vec unit = load(streams + column, count) * factor;
      store(normed + column, unit + unit * load(offset + column, count), count);
    });
  }
}

// From the projections of a block's tokens to the logits of their gates.
void find_gate_logits(const GateRead& op, const BlockFactor& up, int64_t first, int64_t tokens,
                      const TokenBlock& hidden, const TokenBlock& logits) {
  for (int64_t place = 0; place < tokens; ++place) {
    for_vectors(op.rank,
                [from = op.projected + (first + place) * op.outputs, to = hidden[place]](int64_t i, int64_t count) {
                  const Vec x = load(from + i, count);
                  store(to + i, x * sigmoid(x), count);
                });
  }
  up.apply(hidden.rows(), tokens, logits.rows());
}

template <int N>
void read_tokens(const GateRead& op, const BlockFactor& down, const BlockFactor& up, int64_t begin, int64_t end) {
  const int64_t n = op.streams.count;
  const int64_t width = op.streams.width;
  const float share = 1 / static_cast<float>(n);
  const int64_t most = lesser(kBlock, end - begin);
  const TokenBlock normed(most, n * width);
  const TokenBlock logits(most, n * width);
  const TokenBlock hidden(most, op.rank);
  for (int64_t first = begin; first < end; first += kBlock) {
    const int64_t tokens = lesser(kBlock, end - first);
    for (int64_t place = 0; place < tokens; ++place) {
      float factors[kStreamRoom<N>];
      load_streams<N>(op.streams, first + place, normed[place]);
      normalize(op, normed[place], normed[place], factors);
    }
    down.apply(normed.rows(), tokens, {op.projected + first * op.outputs, op.outputs});
    for (int64_t place = 0; place < tokens; ++place) {
      float* own = op.projected + (first + place) * op.outputs;
      for_vectors(op.rank, [=](int64_t i, int64_t count) { store(own + i, load(own + i, count) * share, count); });
      for_vectors(op.outputs - op.rank, [=, weights = own + op.rank](int64_t i, int64_t count) {
        store(weights + i, sigmoid(load(weights + i, count) * share) * 2.0F, count);
      });
    }
    find_gate_logits(op, up, first, tokens, hidden, logits);
    with_type(op.result.type, [&]<typename T>() {
      for (int64_t place = 0; place < tokens; ++place) {
        for_vectors(width,
                    [=, ahead = next_streams(op.streams, first + place), values = normed[place], gates = logits[place],
                     result = row<T>(op.result, first + place)](int64_t column, int64_t count) {
                      Vec sum{};
                      for_streams<N>(n, [&](int64_t i) {
                        const int64_t at = i * width + column;
                        prefetch(ahead + at, kLanes);
                        sum += load(values + at, count) / (exponential(-load(gates + at, count)) + 1.0F);
                      });
                      store(result + column, sum * share, count);
                    });
      }
    });
  }
}

struct Factors {
  BlockFactor up;
  BlockFactor up_backward;
  BlockFactor down_backward;
};

template <int N>
class Backward {
 public:
  Backward(const GateReadBackward& op, const Factors& factors, float* sums) : op_(op), factors_(factors), sums_(sums) {}

  void run(int64_t first, int64_t tokens) const {
    find_gate_logits(forward_, factors_.up, first, tokens, hidden_, logits_);
    for (int64_t place = 0; place < tokens; ++place) {
      load_streams<N>(forward_.streams, first + place, streams_[place]);
      normalize(forward_, streams_[place], normed_[place], inverse_rms_[place]);
      with_type(op_.result_gradient.type, [&]<typename T>() { undo_gates<T>(first + place, place); });
    }
    factors_.up_backward.apply(logits_.rows(), tokens, projected_gradients_.rows());
    add_weight_gradient(hidden_, logits_, {forward_.rank, all_, tokens}, sums_ + forward_.outputs * all_);
    for (int64_t place = 0; place < tokens; ++place) undo_activations(first + place, place);
    add_weight_gradient(projected_gradients_, normed_, {forward_.outputs, all_, tokens}, sums_);
    factors_.down_backward.apply(projected_gradients_.rows(), tokens, normed_gradients_.rows(), Write::add);
    for (int64_t place = 0; place < tokens; ++place) {
      undo_norm(first + place, place);
      update_gradient<N>(forward_.streams, op_.gradients, first + place);
    }
  }

 private:
  // The logits give way to their gradient.
  template <typename T>
  void undo_gates(int64_t token, int64_t place) const {
    const T* gradient = row<T>(op_.result_gradient, token);
    const float* ahead = next_streams(forward_.streams, token);
    const float* later = row<float>(op_.gradients.streams, token);
    for_vectors(width_, [=, n = n_, width = width_, share = share_, normed = normed_[place], logits = logits_[place],
                         result = normed_gradients_[place]](int64_t column, int64_t count) {
      const Vec each = load(gradient + column, count) * share;
      for_streams<N>(n, [&](int64_t i) {
        const int64_t at = i * width + column;
        prefetch(ahead + at, kLanes);
        prefetch(later + at, kLanes);
        const Vec gate = sigmoid(load(logits + at, count));
        store(result + at, each * gate, count);
        store(logits + at, each * gate * (1.0F - gate) * load(normed + at, count), count);
      });
    });
  }

  void undo_activations(int64_t token, int64_t place) const {
    const int64_t rank = forward_.rank;
    const float* projected = forward_.projected + token * forward_.outputs;
    float* gradients = projected_gradients_[place];
    for_vectors(rank, [&](int64_t i, int64_t count) {
      const Vec x = load(projected + i, count);
      const Vec gate = sigmoid(x);
      store(gradients + i, load(gradients + i, count) * gate * (1.0F + x * (1.0F - gate)) * share_, count);
    });
    write_gradient<N>(forward_.streams, op_.gradients, token, gradients + rank);
    for (int64_t i = rank; i < forward_.outputs; ++i) gradients[i] *= projected[i] * (1 - projected[i] / 2) * share_;
  }

  void undo_norm(int64_t token, int64_t place) const {
    for (int64_t i = 0; i < n_; ++i) {
      const int64_t start = i * width_;
      const float factor = inverse_rms_[place][i];
      const float* gradient = normed_gradients_[place] + start;
      const float along = dot_rows(gradient, normed_[place] + start, width_) / static_cast<float>(width_);
      for_vectors(width_, [=, streams = streams_[place] + start, offset = forward_.gain_offset + start,
                           gain_sums = sums_ + (forward_.outputs + forward_.rank) * all_ + start,
                           result = row<float>(op_.gradients.streams, token) + start](int64_t column, int64_t count) {
        const Vec unit = load(streams + column, count) * factor;
        const Vec own = load(gradient + column, count);
        store(gain_sums + column, load(gain_sums + column, count) + own * unit, count);
        const Vec of_unit = own + own * load(offset + column, count);
        store(result + column, load(result + column, count) + (of_unit - unit * along) * factor, count);
      });
    }
  }

  const GateReadBackward& op_;
  const Factors& factors_;
  float* sums_;
  GateRead forward_ = op_.forward;
  int64_t n_ = forward_.streams.count;
  int64_t width_ = forward_.streams.width;
  int64_t all_ = n_ * width_;
  float share_ = 1 / static_cast<float>(n_);
  TokenBlock streams_{kBlock, all_};
  TokenBlock inverse_rms_{kBlock, n_};
  TokenBlock normed_{kBlock, all_};
  TokenBlock normed_gradients_{kBlock, all_};
  TokenBlock hidden_{kBlock, forward_.rank};
  TokenBlock logits_{kBlock, all_};
  TokenBlock projected_gradients_{kBlock, forward_.rank + n_};
};

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void GateRead::run<kIsa>() const {
  const int64_t all = streams.count * streams.width;
  const BlockFactor down_factor(down, outputs, all, streams.tokens);
  const BlockFactor up_factor(up, all, rank, streams.tokens);
  with_streams(streams.count, [&]<int N>() {
    RowTasks(streams.tokens, all, kBlock).run([&](int64_t begin, int64_t end) {
      read_tokens<N>(*this, down_factor, up_factor, begin, end);
    });
  });
}

template <>
void GateReadBackward::run<kIsa>() const {
  const StreamRows& streams = forward.streams;
  const int64_t all = streams.count * streams.width;
  const Factors factors = {{forward.up, all, forward.rank, streams.tokens},
                           {forward.up, all, forward.rank, streams.tokens, /*backward=*/true},
                           {forward.down, forward.outputs, all, streams.tokens, /*backward=*/true}};
  with_streams(streams.count, [&]<int N>() {
    RowTasks(streams.tokens, all, kBlock)
        .run_summing(sums, (forward.outputs + forward.rank + 1) * all, [&](int64_t begin, int64_t end, float* own) {
          const Backward<N> backward(*this, factors, own);
          for (int64_t first = begin; first < end; first += kBlock) backward.run(first, lesser(kBlock, end - first));
        });
  });
}

}  // namespace depthroute::ops::cpu
