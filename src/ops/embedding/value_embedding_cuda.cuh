#pragma once

#include "ops/embedding/value_embedding_cuda.h"
#include "ops/sum/sum_cuda.cuh"

namespace depthroute::ops::cuda {

// One token's gates and its row of the table. Each lane of a warp holds one of the inputs that the gates read.
template <Format F>
class GatedRow {
 public:
  DEPTHROUTE_DEVICE GatedRow(const GatedRows& rows, const Block<F>& block, int64_t token)
      : rows_(rows), id_(rows.ids[token]) {
    if (lane() < rows.gate_width) input_ = load_one(block.grid.type, rows.input, token * rows.input_width + lane());
  }

  DEPTHROUTE_DEVICE float input() const { return input_; }
  DEPTHROUTE_DEVICE float weight(int head) const {
    return lane() < rows_.gate_width ? rows_.gate[head * rows_.gate_width + lane()] : 0;
  }
  // The sigmoid, from 0 to 1. Every thread must call it.
  DEPTHROUTE_DEVICE float opening(int head) const {
    return 1 / (1 + fast_exp(-team_sum(input_ * weight(head), kWarp)));
  }

  // Refusing an id outside the table would make the host wait, so it gives NaN.
  DEPTHROUTE_DEVICE typename Block<F>::Values entry(int64_t column) const {
    if (id_ < 0 || id_ >= rows_.height) return typename Block<F>::Values{} - NAN;
    return load_term<F>(rows_.table, id_, column);
  }

 private:
  static DEPTHROUTE_DEVICE int lane() { return thread_index() % kWarp; }

  const GatedRows& rows_;
  int64_t id_;
  float input_ = 0;
};

template <Format F>
DEPTHROUTE_DEVICE void run(const ValueEmbedding& op, const Block<F>& block) {
  block.each_token([&](int64_t token) {
    const GatedRow<F> row(op.rows, block, token);
    DEPTHROUTE_ROLLED for (int head = 0; head < op.rows.heads; ++head) {
      const float gate = op.rows.widest_gate * row.opening(head);
      block.each_column([&](int64_t column) {
        const int64_t place = head * block.grid.width + column;
        const int64_t offset = token * op.stride + place;
        block.store(op.values, offset, block.load(op.values, offset) + row.entry(place) * gate);
      });
    }
  });
}

template <Format F>
DEPTHROUTE_DEVICE void run(const ValueEmbeddingBackward& op, const Block<F>& block) {
  const GatedRows& rows = op.rows;
  const bool has_input = thread_index() < rows.gate_width;
  block.each_token([&](int64_t token) {
    const GatedRow<F> row(rows, block, token);
    float input_gradient = 0;
    DEPTHROUTE_ROLLED for (int head = 0; head < rows.heads; ++head) {
      const float opening = row.opening(head);
      const float gate = rows.widest_gate * opening;
      float along = 0;
      block.each_column([&](int64_t column) {
        const int64_t offset = (token * rows.heads + head) * block.grid.width + column;
        const auto gradient = block.load(op.gradient, offset);
        along += dot(gradient, row.entry(head * block.grid.width + column));
        store_pack(op.row_gradients + offset, gradient * gate);
      });
      const float slope = block.sum(along) * gate * (1 - opening);
      input_gradient += slope * row.weight(head);
      if (has_input) block.own_sums()[head * rows.gate_width + thread_index()] += slope * row.input();
    }
    if (has_input)
      store_one(block.grid.type, op.input_gradient, token * rows.input_width + thread_index(), input_gradient);
  });
}

}  // namespace depthroute::ops::cuda
