#pragma once

#include "ops/cuda/block.cuh"
#include "ops/norm/norm_cuda.h"

namespace depthroute::ops::cuda {

// Normalises add_to(column, stream + update).
template <Format F, typename AddTo>
DEPTHROUTE_DEVICE void add_norm_row(const AddNorm& op, const Block<F>& block, int64_t token, const AddTo& add_to) {
  const int64_t start = token * block.grid.width;
  auto row = kept_row(block);
  float sum = 0;  // of the values if they are to be centered, and otherwise of their squares
  block.each_column([&](int64_t column) {
    auto values = block.floats_or_zero(op.stream, start + column) + block.load_or_zero(op.update, start + column);
    if (op.new_stream != nullptr) store_pack(op.new_stream + start + column, values);
    values = add_to(column, values);
    row.set(column, values);
    sum += op.centered ? sum_of(values) : dot(values, values);
  });
  sum = block.sum(sum);
  const float mean = op.centered ? block.mean_of(sum) : 0;
  if (op.centered) {
    sum = 0;
    block.each_column([&](int64_t column) {
      const auto centered = row.get(column) - mean;
      sum += dot(centered, centered);
    });
    sum = block.sum(sum);
  }
  const float scale = block.inverse_rms(sum, op.eps);
  if (op.inverse_rms != nullptr && thread_index() == 0) op.inverse_rms[token] = scale;
  block.each_column([&](int64_t column) {
    const auto unit = (row.get(column) - mean) * scale;
    const auto normed = unit * block.load_floats(op.gain + column) + block.floats_or_zero(op.bias, column);
    if (op.unit != nullptr) block.store(op.unit, start + column, unit);
    block.store(op.normed, start + column, normed);
  });
}

template <Format F>
DEPTHROUTE_DEVICE void run(const AddNorm& op, const Block<F>& block) {
  block.each_token([&](int64_t token) {
    add_norm_row(op, block, token, [](int64_t /*column*/, const typename Block<F>::Values& values) { return values; });
  });
}

// The values as the block's type holds them.
template <Format F>
DEPTHROUTE_DEVICE typename Block<F>::Values rounded(const Block<F>& block, const typename Block<F>::Values& values) {
  const Type type = F == Format::scalars ? block.grid.type : (F == Format::f16 ? Type::f16 : Type::bf16);
  if (F == Format::f32 || type == Type::f32) return values;
  return pack_of<Block<F>::kLanes>([&](int i) {
    return type == Type::f16 ? from_f16(static_cast<uint16_t>(to_f16_pair(values[i], 0)))
                             : from_bits(to_bf16_pair(0, values[i]));
  });
}

template <Format F>
DEPTHROUTE_DEVICE void run(const AddNormBackward& op, const Block<F>& block) {
  const int64_t width = block.grid.width;
  const bool has_bias = block.grid.sum_count > width;
  ColumnSums<Block<F>::kLanes> gain_sums(block.own_sums(), block.is_wide());
  // Few norms have a bias, so its sums take no registers.
  float* bias_sums = block.own_sums() + width;
  block.each_token([&](int64_t token) {
    const int64_t start = token * width;
    const float scale = op.inverse_rms[token];
    Pack<2> sums{};
    block.each_column([&](int64_t column) {
      const auto gradient = block.load_or_zero(op.normed_gradient, start + column);
      const auto unit = block.load(op.unit, start + column);
      const auto scaled = gradient * block.load_floats(op.gain + column);
      gain_sums.add(column, gradient * unit);
      if (has_bias) store_pack(bias_sums + column, block.load_floats(bias_sums + column) + gradient);
      sums = sums + Pack<2>{{dot(scaled, unit), sum_of(scaled)}};
    });
    sums = block.sums(sums);
    const float along = block.mean_of(sums[0]);
    const float mean = op.centered ? block.mean_of(sums[1]) : 0;

    // With several heads, each warp takes whole ones, and so can sum a head's product by itself.
    const int team = op.heads > 1 ? kWarp : block.grid.threads;
    const int head_width = static_cast<int>(width) / op.heads;
    float mix_dot = 0;
    const auto finish = [&](int64_t column) {
      const int64_t offset = start + column;
      const auto later = block.floats_or_zero(op.new_stream_gradient, offset);
      const auto mix = block.load_or_zero(op.mix, offset);
      const auto scaled = block.load_or_zero(op.normed_gradient, offset) * block.load_floats(op.gain + column);
      const auto gradient = (scaled - block.load(op.unit, offset) * along - mean) * scale;
      if (op.mix != nullptr) {
        // Rounded as the sources will read it, so that a lone source's dot cancels the mix's.
        mix_dot += dot(rounded(block, gradient), mix);
        block.store(op.mix, offset, gradient);
      }
      if (op.stream_gradient != nullptr) store_pack(op.stream_gradient + offset, gradient + later);
      if (op.update_gradient != nullptr) block.store(op.update_gradient, offset, gradient + later);
    };
    DEPTHROUTE_ROLLED for (int first = 0; first < op.heads; first += block.grid.threads / team) {
      const int head = first + thread_index() / team;
      const int end = head < op.heads ? (head + 1) * head_width : 0;
      mix_dot = 0;
      DEPTHROUTE_ROLLED for (int column = head * head_width + thread_index() % team * Block<F>::kLanes; column < end;
                             column += team * Block<F>::kLanes) {
        finish(column);
      }
      if (op.mix == nullptr) continue;
      mix_dot = op.heads > 1 ? team_sum(mix_dot, kWarp) : block.sum(mix_dot);
      if (head < op.heads && thread_index() % team == 0) op.mix_dots[token * op.heads + head] = mix_dot;
    }
  });
  gain_sums.finish();
}

}  // namespace depthroute::ops::cuda
