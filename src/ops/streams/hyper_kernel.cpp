// mHC's read, on blocks of tokens whose streams stay in the cache from their write to their norm.

#include "ops/norm/norm_rows.h"
#include "ops/streams/stream_rows.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

constexpr int64_t kBlock = 16;
constexpr int64_t kMostLogits = (2 + kStreamRoom<0>)*kStreamRoom<0>;

// Up to kLanes tokens' rows of `width` numbers, with a vector for each column.
struct TokenLanes {
  Vec columns[kMostLogits];

  void gather(const float* rows, int64_t stride, int64_t tokens, int64_t width) {
    for (int64_t first = 0; first < width; first += kLanes) {
      Vec square[kLanes];
      DEPTHROUTE_UNROLL for (int64_t i = 0; i < kLanes; ++i) {
        square[i] = load(rows + lesser(i, tokens - 1) * stride + first, width - first);
      }
      transpose(square);
      std::memcpy(columns + first, square, sizeof(square));
    }
  }

  void scatter(float* rows, int64_t stride, int64_t tokens, int64_t width) const {
    for (int64_t first = 0; first < width; first += kLanes) {
      Vec square[kLanes];
      DEPTHROUTE_UNROLL for (int64_t i = 0; i < kLanes; ++i) square[i] = columns[lesser(first + i, width - 1)];
      transpose(square);
      for (int64_t i = 0; i < tokens; ++i) store(rows + i * stride + first, square[i], width - first);
    }
  }
};

DEPTHROUTE_INLINE float scale_of(const HyperRead& op, int64_t logit) {
  return op.scale[logit < op.streams.count ? 0 : (logit < 2 * op.streams.count ? 1 : 2)];
}

// Calls body.operator()<N>(first token, tokens, logit) for each vector of a block's tokens.
template <typename Body>
DEPTHROUTE_INLINE void for_logits(const HyperRead& op, int64_t begin, int64_t end, const Body& body) {
  for (int64_t first = begin; first < end; first += kLanes) {
    const int64_t tokens = lesser(kLanes, end - first);
    TokenLanes logits;
    logits.gather(op.products + first * op.logits, op.logits, tokens, op.logits);
    for (int64_t k = 0; k < op.logits; ++k) logits.columns[k] = logits.columns[k] * scale_of(op, k) + op.base[k];
    const auto logit = [&logits](int k) { return logits.columns[k]; };
    op.streams.count <= 4 ? body.template operator()<4>(first, tokens, logit)
                          : body.template operator()<8>(first, tokens, logit);
  }
}

[[gnu::noinline]] void find_coefficients(const HyperRead& op, int64_t begin, int64_t end) {
  for_logits(op, begin, end, [&]<int N>(int64_t first, int64_t tokens, const auto& logit) {
    TokenLanes result;
    hyper_coefficients<N, VectorMath>(op.streams.count, op.logits, logit,
                                      [&result](int k, Vec value) { result.columns[k] = value; });
    result.scatter(op.coefficients + first * op.logits, op.logits, tokens, op.logits);
  });
}

// From the coefficients' gradients to the logits', in place.
[[gnu::noinline]] void find_logit_gradients(const HyperRead& op, int64_t begin, int64_t end, const TokenBlock& rows) {
  for_logits(op, begin, end, [&]<int N>(int64_t first, int64_t tokens, const auto& logit) {
    TokenLanes gradients;
    Vec noted[sinkhorn_sums(N)];
    gradients.gather(rows[first - begin], rows.rows().stride, tokens, op.logits);
    hyper_coefficients_backward<N, VectorMath>(
        op.streams.count, op.logits, logit, [&gradients](int k) -> Vec& { return gradients.columns[k]; },
        [&noted](int index) -> Vec& { return noted[index]; });
    gradients.scatter(rows[first - begin], rows.rows().stride, tokens, op.logits);
  });
}

template <int N>
void read_tokens(const HyperRead& op, const BlockFactor& fn, int64_t begin, int64_t end) {
  const StreamRows& streams = op.streams;
  const int64_t all = streams.count * streams.width;
  const TokenBlock block(lesser(kBlock, end - begin), all);
  const Scratch input(streams.width);
  const Scratch sum(streams.width);
  AddNorm norm = op.norm;
  norm.stream = {input.data(), 0};
  for (int64_t first = begin; first < end; first += kBlock) {
    const int64_t last = lesser(first + kBlock, end);
    for (int64_t token = first; token < last; ++token) {
      float* own = block[token - first];
      load_streams<N>(streams, token, own);
      op.inverse_rms[token] = inverse_rms(dot_rows(own, own, all), all, streams.eps);
    }
    fn.apply(block.rows(), last - first, {op.products + first * op.logits, op.logits});
    for (int64_t token = first; token < last; ++token) {
      for_vectors(op.logits, [own = op.products + token * op.logits, factor = op.inverse_rms[token]](
                                 int64_t k, int64_t count) { store(own + k, load(own + k, count) * factor, count); });
    }
    find_coefficients(op, first, last);
    for (int64_t token = first; token < last; ++token) {
      sum_streams<N>(streams, block[token - first], op.coefficients + token * op.logits, input.data());
      with_type(norm.normed.type, [&]<typename T>() { add_norm_row<T>(norm, token, {}, sum.data()); });
    }
  }
}

template <int N>
class Backward {
 public:
  Backward(const HyperReadBackward& op, const BlockFactor& fn, float* sums) : op_(op), fn_(fn), sums_(sums) {}

  void run(int64_t first, int64_t last) const {
    for (int64_t token = first; token < last; ++token) find_coefficient_gradients(token, token - first);
    find_logit_gradients(op_.forward, first, last, gradients_);
    for (int64_t token = first; token < last; ++token) undo_write_and_read(token, token - first);
    fn_.apply(gradients_.rows(), last - first, {row<float>(op_.gradients.streams, first), all_}, Write::add);
    for (int64_t token = first; token < last; ++token) update_gradient<N>(streams_, op_.gradients, token);
    add_weight_gradient(gradients_, block_, {logits_, all_, last - first}, sums_);
  }

 private:
  void find_coefficient_gradients(int64_t token, int64_t place) const {
    const int64_t n = streams_.count;
    float* own = block_[place];
    float* dots = gradients_[place];
    load_streams<N>(streams_, token, own);
    AddNormBackward norm = op_.norm;
    norm.stream_gradient = {input_gradients_[place], 0};
    with_type(norm.unit.type, [&]<typename T>() {
      add_norm_backward_row<T>(norm, token, sums_ + logits_ * (all_ + 2), [](int64_t, VecPair, int64_t) {});
    });
    dot_streams<N>(streams_, own, input_gradients_[place], dots);
    const float* later = write_gradient<N>(streams_, op_.gradients, token, dots + n);
    for (int64_t i = 0; logits_ > 2 * n && i < n; ++i) {
      dot_streams<N>(streams_, later, own + i * streams_.width, dots + (2 + i) * n);
    }
  }

  // All of the streams' gradient but what comes through fn. It leaves the gradient of fn's product.
  void undo_write_and_read(int64_t token, int64_t place) const {
    const HyperRead& forward = op_.forward;
    const float* products = forward.products + token * logits_;
    const float factor = forward.inverse_rms[token];
    float* gradients = gradients_[place];
    float* base_sums = sums_ + logits_ * all_;
    Vec along{};
    for_vectors(logits_, [&](int64_t k, int64_t count) {
      const Vec gradient = load(gradients + k, count);
      const Vec by_scale = gradient * load(products + k, count);
      store(base_sums + k, load(base_sums + k, count) + gradient, count);
      store(base_sums + logits_ + k, load(base_sums + logits_ + k, count) + by_scale, count);
      along += by_scale * load(scales_.values + k, count);
      store(gradients + k, gradient * load(scales_.values + k, count) * factor, count);
    });
    const float removed = sum_lanes(along) * factor * factor / static_cast<float>(all_);
    const float* coefficients = forward.coefficients + token * logits_;
    float* result = row<float>(op_.gradients.streams, token);
    mix_streams<N, false>(streams_, result, streams_.width,
                          logits_ > 2 * streams_.count ? coefficients + 2 * streams_.count : nullptr, coefficients,
                          input_gradients_[place], result,
                          [own = block_[place], removed](int64_t offset, Vec sum, int64_t count) {
                            return sum - load(own + offset, count) * removed;
                          });
  }

  struct Scales {
    explicit Scales(const HyperRead& op) {
      for (int64_t k = 0; k < op.logits; ++k) values[k] = scale_of(op, k);
    }
    float values[kMostLogits];
  };

  const HyperReadBackward& op_;
  const BlockFactor& fn_;
  float* sums_;
  StreamRows streams_ = op_.forward.streams;
  int64_t all_ = streams_.count * streams_.width;
  int64_t logits_ = op_.forward.logits;
  Scales scales_{op_.forward};
  TokenBlock block_{kBlock, all_};
  TokenBlock input_gradients_{kBlock, streams_.width};
  // With room for those of a write, which the last read lacks.
  TokenBlock gradients_{kBlock, greater(logits_, 2 * streams_.count)};
};

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void HyperRead::run<kIsa>() const {
  const int64_t all = streams.count * streams.width;
  const BlockFactor factor(fn, logits, all, streams.tokens);
  with_streams(streams.count, [&]<int N>() {
    RowTasks(streams.tokens, all, kBlock).run([&](int64_t begin, int64_t end) {
      read_tokens<N>(*this, factor, begin, end);
    });
  });
}

template <>
void HyperReadBackward::run<kIsa>() const {
  const StreamRows& streams = forward.streams;
  const int64_t all = streams.count * streams.width;
  const BlockFactor factor(forward.fn, forward.logits, all, streams.tokens, /*backward=*/true);
  with_streams(streams.count, [&]<int N>() {
    RowTasks(streams.tokens, all, kBlock)
        .run_summing(sums, forward.logits * (all + 2) + streams.width, [&](int64_t begin, int64_t end, float* own) {
          const Backward<N> backward(*this, factor, own);
          for (int64_t first = begin; first < end; first += kBlock) backward.run(first, lesser(first + kBlock, end));
        });
  });
}

}  // namespace depthroute::ops::cpu
