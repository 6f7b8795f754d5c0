#pragma once

#include "ops/cuda/block.cuh"
#include "ops/norm/norm_cuda.cuh"
#include "ops/streams/coefficients.h"
#include "ops/streams/streams_cuda.h"

namespace depthroute::ops::cuda {

struct ScalarMath {
  using Value = float;

  static DEPTHROUTE_DEVICE float constant(float value) { return value; }
  static DEPTHROUTE_DEVICE float max(float a, float b) { return fmaxf(a, b); }
  static DEPTHROUTE_DEVICE float exp(float x) { return fast_exp(x); }
};

DEPTHROUTE_DEVICE float* row_of(const Coefficients& rows, int64_t token) { return rows.values + token * rows.stride; }

// Σ weights[i · step] · streams[i], for one token.
template <Format F>
DEPTHROUTE_DEVICE typename Block<F>::Values weigh_streams(const float* streams, int64_t row_step, int count,
                                                          const float* weights, int step) {
  typename Block<F>::Values sum{};
  DEPTHROUTE_ROLLED for (int i = 0; i < count; ++i) {
    sum = sum + Block<F>::load_floats(streams + i * row_step) * weights[i * step];
  }
  return sum;
}

// A token's rows are read once for each stream, and stay in the cache between.
template <Format F>
DEPTHROUTE_DEVICE void run(const MixStreams& op, const Block<F>& block) {
  const int64_t width = block.grid.width;
  const int64_t step = op.before_is_one_row ? 0 : width;
  block.each_token([&](int64_t token) {
    const int64_t first = op.before_is_one_row ? token * width : token * op.count * width;
    DEPTHROUTE_ROLLED for (int i = 0; i < op.count; ++i) {
      const int64_t start = (token * op.count + i) * width;
      float squares = 0;
      block.each_column([&](int64_t column) {
        auto sum = op.mix.values == nullptr
                       ? block.floats_or_zero(op.before, first + i * step + column)
                       : weigh_streams<F>(op.before + first + column, step, op.count,
                                          row_of(op.mix, token) + (op.transposes ? i : i * op.count),
                                          op.transposes ? op.count : 1);
        if (op.added != nullptr) {
          const int64_t offset = token * width + column;
          const auto added = op.added_is_float ? block.load_floats(static_cast<const float*>(op.added) + offset)
                                               : block.load(op.added, offset);
          sum = sum + added * row_of(op.weights, token)[i];
        }
        if (op.other != nullptr) sum = sum - block.load_floats(op.other + start + column) * op.removed[token];
        store_pack(op.after + start + column, sum);
        squares += dot(sum, sum);
      });
      if (op.squares == nullptr) continue;
      squares = block.sum(squares);
      if (thread_index() == 0) op.squares[token * op.count + i] = squares;
    }
  });
}

template <Format F, typename Op>
DEPTHROUTE_DEVICE typename Block<F>::Values sum_of_streams(const Op& op, int64_t width, int64_t token, int64_t column) {
  return weigh_streams<F>(op.streams + token * op.count * width + column, width, op.count, row_of(op.weights, token),
                          1);
}

template <Format F>
DEPTHROUTE_DEVICE void run(const SumStreams& op, const Block<F>& block) {
  const int64_t width = block.grid.width;
  block.each_token([&](int64_t token) {
    block.each_column([&](int64_t column) {
      block.store(op.result, token * width + column, sum_of_streams<F>(op, width, token, column));
    });
  });
}

template <Format F>
DEPTHROUTE_DEVICE void run(const ReadStreams& op, const Block<F>& block) {
  block.each_token([&](int64_t token) {
    add_norm_row(op.norm, block, token, [&](int64_t column, const typename Block<F>::Values& /*nothing*/) {
      return sum_of_streams<F>(op, block.grid.width, token, column);
    });
  });
}

// dots[i] = streams[i] · other(column), four at a time.
template <Format F, typename Other>
DEPTHROUTE_DEVICE void dot_streams(const Block<F>& block, const float* streams, int count, const Other& other,
                                   float* dots) {
  DEPTHROUTE_ROLLED for (int first = 0; first < count; first += 4) {
    Pack<4> sums{};
    block.each_column([&](int64_t column) {
      const auto values = other(column);
      DEPTHROUTE_UNROLLED for (int i = 0; i < 4; ++i) {
        if (first + i < count)
          sums[i] += dot(values, block.load_floats(streams + (first + i) * block.grid.width + column));
      }
    });
    sums = block.sums(sums);
    DEPTHROUTE_UNROLLED for (int i = 0; i < 4; ++i) {
      if (first + i < count && thread_index() == 0) dots[first + i] = sums[i];
    }
  }
}

template <Format F>
DEPTHROUTE_DEVICE void run(const StreamDots& op, const Block<F>& block) {
  const int64_t width = block.grid.width;
  const auto floats = [](const float* row) {
    return [row](int64_t column) { return Block<F>::load_floats(row + column); };
  };
  block.each_token([&](int64_t token) {
    const int64_t start = token * op.count * width;
    if (op.read.values != nullptr) {
      dot_streams(block, op.streams + start, op.count, floats(op.input_gradient + token * width),
                  row_of(op.read, token));
    }
    if (op.write.values != nullptr) {
      const auto update = [&](int64_t column) { return block.load(op.update, token * width + column); };
      dot_streams(block, op.later + start, op.count, update, row_of(op.write, token));
    }
    DEPTHROUTE_ROLLED for (int i = 0; op.mix.values != nullptr && i < op.count; ++i) {
      dot_streams(block, op.later + start, op.count, floats(op.streams + start + i * width),
                  row_of(op.mix, token) + i * op.count);
    }
  });
}

// One token's logits.
struct HyperLogits {
  DEPTHROUTE_DEVICE HyperLogits(const HyperCoefficients& own, int64_t token)
      : op(own), products(own.products + token * own.logits) {
    float squares = 0;
    DEPTHROUTE_ROLLED for (int i = 0; i < op.count; ++i) squares += op.squares[token * op.count + i];
    inverse_rms = inverse_root(squares * fast_inverse(op.elements) + op.eps);
  }

  DEPTHROUTE_DEVICE float scale(int k) const { return op.scale[k < op.count ? 0 : (k < 2 * op.count ? 1 : 2)]; }
  DEPTHROUTE_DEVICE float operator()(int k) const { return products[k] * inverse_rms * scale(k) + op.base[k]; }

  const HyperCoefficients& op;
  const float* products;
  float inverse_rms;
};

// These kernels have no rows, and so are launched in one format alone.
template <Format F, typename Body>
DEPTHROUTE_DEVICE void token_by_thread(const Block<F>& block, int64_t tokens, const Body& body) {
  if constexpr (F == Format::f32) {
    block.each_token([&](int64_t run) {
      DEPTHROUTE_ROLLED for (int i = thread_index(); i < block.grid.width; i += block.grid.threads) {
        if (run * block.grid.width + i < tokens) body(run * block.grid.width + i);
      }
    });
  }
}

template <Format F>
DEPTHROUTE_DEVICE void run(const HyperCoefficients& op, const Block<F>& block) {
  token_by_thread(block, op.tokens, [&](auto token) {
    const HyperLogits logits(op, token);
    const auto put = [row = op.coefficients + token * op.logits](int k, float value) { row[k] = value; };
    op.count <= 4 ? hyper_coefficients<4, ScalarMath>(op.count, op.logits, logits, put)
                  : hyper_coefficients<8, ScalarMath>(op.count, op.logits, logits, put);
  });
}

template <Format F>
DEPTHROUTE_DEVICE void run(const HyperCoefficientsBackward& op, const Block<F>& block) {
  const HyperCoefficients& forward = op.forward;
  token_by_thread(block, forward.tokens, [&](auto token) {
    const HyperLogits logits(forward, token);
    const int64_t start = token * forward.logits;
    const auto gradient = [row = op.gradients + start](int k) -> float& { return row[k]; };
    const auto noted = [column = op.noted + token, stride = forward.tokens](int i) -> float& {
      return column[i * stride];
    };
    forward.count <= 4
        ? hyper_coefficients_backward<4, ScalarMath>(forward.count, forward.logits, logits, gradient, noted)
        : hyper_coefficients_backward<8, ScalarMath>(forward.count, forward.logits, logits, gradient, noted);
    float along = 0;
    DEPTHROUTE_ROLLED for (int k = 0; k < forward.logits; ++k) {
      const float term = gradient(k) * logits.products[k] * logits.inverse_rms;
      op.scale_terms[start + k] = term;
      op.product_gradients[start + k] = gradient(k) * logits.scale(k) * logits.inverse_rms;
      along += term * logits.scale(k);
    }
    op.removed[token] = along * logits.inverse_rms * logits.inverse_rms * fast_inverse(forward.elements);
  });
}

// Calls body(the stream's place in a token's row, its place among all, its inverse RMS).
template <Format F, typename Body>
DEPTHROUTE_DEVICE void each_stream(const NormStreams& op, const Block<F>& block, const Body& body) {
  block.each_token([&](int64_t token) {
    DEPTHROUTE_ROLLED for (int i = 0; i < op.count; ++i) {
      const int64_t row = token * op.count + i;
      body(i * block.grid.width, row * block.grid.width, block.inverse_rms(op.squares[row], op.eps));
    }
  });
}

template <Format F>
DEPTHROUTE_DEVICE void run(const NormStreams& op, const Block<F>& block) {
  each_stream(op, block, [&](int64_t own, int64_t start, float factor) {
    block.each_column([&](int64_t column) {
      const auto unit = block.load_floats(op.streams + start + column) * factor;
      block.store(op.normed, start + column, unit + unit * block.load_floats(op.gain_offset + own + column));
    });
  });
}

template <Format F>
DEPTHROUTE_DEVICE void run(const NormStreamsBackward& op, const Block<F>& block) {
  each_stream(op.forward, block, [&](int64_t own, int64_t start, float factor) {
    const auto unit = [&](int64_t column) { return block.load_floats(op.forward.streams + start + column) * factor; };
    const auto of_unit = [&](int64_t column) {
      const auto gradient = block.load_floats(op.normed_gradient + start + column);
      return gradient + gradient * block.load_floats(op.forward.gain_offset + own + column);
    };
    float along = 0;
    block.each_column([&](int64_t column) {
      float* sums = block.own_sums() + own + column;
      store_pack(sums, block.load_floats(sums) + block.load_floats(op.normed_gradient + start + column) * unit(column));
      along += dot(of_unit(column), unit(column));
    });
    along = block.mean_of(block.sum(along));
    block.each_column([&](int64_t column) {
      float* result = op.streams_gradient + start + column;
      store_pack(result, block.load_floats(result) + (of_unit(column) - unit(column) * along) * factor);
    });
  });
}

template <Format F>
DEPTHROUTE_DEVICE void run(const GateStreams& op, const Block<F>& block) {
  constexpr int kLanes = Block<F>::kLanes;
  const int64_t width = block.grid.width;
  const float share = fast_inverse(static_cast<float>(op.count));
  block.each_token([&](int64_t token) {
    block.each_column([&](int64_t column) {
      const auto each = block.load_or_zero(op.result_gradient, token * width + column) * share;
      Pack<kLanes> sum{};
      DEPTHROUTE_ROLLED for (int i = 0; i < op.count; ++i) {
        const int64_t offset = (token * op.count + i) * width + column;
        const auto logits = block.load(op.logits, offset);
        const auto gates =
            pack_of<kLanes>([&](int lane) { return fast_inverse(1 + fast_exp(fminf(-logits[lane], 80))); });
        const auto gated = gates * block.load(op.normed, offset);
        sum = sum + gated;
        if (op.result_gradient == nullptr) continue;
        store_pack(op.normed_gradient + offset, each * gates);
        block.store(op.logits, offset, each * (gated - gated * gates));
      }
      if (op.result != nullptr) block.store(op.result, token * width + column, sum * share);
    });
  });
}

}  // namespace depthroute::ops::cuda
