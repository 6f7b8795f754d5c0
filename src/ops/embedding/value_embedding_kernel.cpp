#include "ops/embedding/value_embedding_kernel.h"

#include "ops/cpu/row_tasks.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

// Calls body.operator()<T, Stored>() with the types of the values and of the table.
template <typename Body>
void with_types(const GatedRows& rows, const Body& body) {
  with_type(rows.input.type, [&]<typename T>() {
    with_type(rows.table.type, [&]<typename Stored>() { body.template operator()<T, Stored>(); });
  });
}

// Also asks for a later token's row, since the hardware cannot guess where that is.
template <typename T, typename Stored>
const Stored* look_up(const GatedRows& rows, int64_t token) {
  constexpr int64_t kAhead = 4;
  const int64_t later = lesser(token + kAhead, rows.tokens - 1);
  prefetch(row<Stored>(rows.table, rows.ids[later]), rows.heads * rows.head_width);
  prefetch(row<T>(rows.input, later), rows.gate_width);
  return row<Stored>(rows.table, rows.ids[token]);
}

// The sigmoid, from 0 to 1.
template <typename T>
float gate_opening(const GatedRows& rows, int64_t token, int64_t head) {
  Vec logit{};
  for_vectors(rows.gate_width, [&](int64_t i, int64_t count) {
    logit += load(row<T>(rows.input, token) + i, count) * load(rows.gate + head * rows.gate_width + i, count);
  });
  return 1 / (1 + exponential(-fold<Sum>(logit))[0]);
}

template <typename T, typename Stored>
void add_row(const ValueEmbedding& op, int64_t token) {
  const int64_t width = op.rows.head_width;
  const Stored* entry = look_up<T, Stored>(op.rows, token);
  T* values = row<T>(op.values, token);
  for (int64_t head = 0; head < op.rows.heads; ++head, entry += width, values += width) {
    const float gate = op.rows.widest_gate * gate_opening<T>(op.rows, token, head);
    for_vector_pairs(width, [=](int64_t i, int64_t count) {
      store(values + i, load_pair(values + i, count) + load_pair(entry + i, count) * gate, count);
    });
  }
}

// `input_sums` is scratch space as wide as the gate.
template <typename T, typename Stored>
void propagate_row(const ValueEmbeddingBackward& op, int64_t token, float* gate_sums, float* input_sums) {
  const GatedRows& rows = op.rows;
  const Stored* entry = look_up<T, Stored>(rows, token);
  const T* gradient = row<T>(op.gradient, token);
  const T* input = row<T>(rows.input, token);
  float* piece = op.row_gradients + token * rows.heads * rows.head_width;
  for (int64_t head = 0; head < rows.heads; ++head) {
    const float opening = gate_opening<T>(rows, token, head);
    const float gate = rows.widest_gate * opening;
    VecPair along{};
    for_vector_pairs(rows.head_width, [=, &along, start = head * rows.head_width](int64_t i, int64_t count) {
      const VecPair given = load_pair(gradient + start + i, count);
      along = along + given * load_pair(entry + start + i, count);
      store(piece + start + i, given * gate, count);
    });
    const float slope = sum_lanes(along) * gate * (1 - opening);
    for_vectors(rows.gate_width, [&, start = head * rows.gate_width](int64_t i, int64_t count) {
      store(gate_sums + start + i, load(gate_sums + start + i, count) + slope * load(input + i, count), count);
      const Vec so_far = head > 0 ? load(input_sums + i, count) : Vec{};
      store(input_sums + i, so_far + slope * load(rows.gate + start + i, count), count);
    });
  }
  T* input_gradient = row<T>(op.input_gradient, token);
  std::memset(input_gradient, 0, op.input_gradient.stride * sizeof(T));
  copy(input_gradient, input_sums, rows.gate_width);
}

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void ValueEmbedding::run<kIsa>() const {
  with_types(rows, [&]<typename T, typename Stored>() {
    RowTasks(rows.tokens, rows.heads * rows.head_width).run([&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token) add_row<T, Stored>(*this, token);
    });
  });
}

template <>
void ValueEmbeddingBackward::run<kIsa>() const {
  with_types(rows, [&]<typename T, typename Stored>() {
    RowTasks(rows.tokens, rows.heads * rows.head_width)
        .run_summing(gate_gradient, rows.heads * rows.gate_width, [&](int64_t begin, int64_t end, float* sums) {
          const Scratch space(rows.gate_width);
          for (int64_t token = begin; token < end; ++token) propagate_row<T, Stored>(*this, token, sums, space.data());
        });
  });
}

}  // namespace depthroute::ops::cpu
