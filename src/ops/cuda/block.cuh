#pragma once

// What a kernel's threads do together. Every thread of a block must reach each barrier and each sum, so no loop over
// a thread's own columns may hold one.

#include "ops/cuda/packs.cuh"

namespace depthroute::ops::cuda {

constexpr int kMostWarps = kLargestBlock / kWarp;

// What a kernel keeps in shared memory for itself.
template <typename Kernel>
struct Staged {};

template <typename Kernel>
struct SharedMemory {
  alignas(kVectorBytes) Staged<Kernel> staged;
  float partials[kMostWarps * 4];
};

template <typename Entry>
DEPTHROUTE_DEVICE Entry entry_of(const Table<Entry>& table, int index) {
  if (index < Table<Entry>::kInline) return table.first[index];
  return table.rest[index - Table<Entry>::kInline];
}

// Calls use(i, fetch(i)) for each i below `count`, with the next `Depth` fetches always under way.
template <int Depth, typename Fetch, typename Use>
DEPTHROUTE_DEVICE void fetching_ahead(int count, const Fetch& fetch, const Use& use) {
  decltype(fetch(0)) ahead[Depth] = {};
  DEPTHROUTE_UNROLLED for (int slot = 0; slot < Depth; ++slot) {
    if (slot < count) ahead[slot] = fetch(slot);
  }
  DEPTHROUTE_ROLLED for (int first = 0; first < count; first += Depth) {
    DEPTHROUTE_UNROLLED for (int slot = 0; slot < Depth; ++slot) {
      const int index = first + slot;
      if (index < count) use(index, ahead[slot]);
      if (index + Depth < count) ahead[slot] = fetch(index + Depth);
    }
  }
}

// The sum over each run of `team` lanes, a power of two.
DEPTHROUTE_DEVICE float team_sum(float value, int team) {
  for (int mask = team / 2; mask > 0; mask /= 2) value += shuffle_xor(value, mask);
  return value;
}

// Sums N values over the warp in little more than N shuffles: at each step a lane hands half of its values to another,
// and takes on that one's share of the rest. Lane i ends with the sum of the value i / (kWarp / N).
template <int N, int Mask = kWarp / 2>
DEPTHROUTE_DEVICE float scattered_sums(const Pack<N>& values) {
  if constexpr (N == 1) {
    return team_sum(values[0], 2 * Mask);
  } else {
    const bool upper = (thread_index() & Mask) != 0;
    return scattered_sums<N / 2, Mask / 2>(pack_of<N / 2>([&](int i) {
      const float low = values[i];
      const float high = values[i + N / 2];
      return (upper ? high : low) + shuffle_xor(upper ? low : high, Mask);
    }));
  }
}

// Writes the warp's N sums.
template <int N>
DEPTHROUTE_DEVICE void write_warp_sums(float* sums, const Pack<N>& values) {
  const float sum = scattered_sums(values);
  const int lane = thread_index() % kWarp;
  if (lane % (kWarp / N) == 0) sums[lane / (kWarp / N)] = sum;
}

// A softmax's denominator, over scores that come one by one.
struct RunningSoftmax {
  float peak = kLowest;
  float total = 0;

  // The factors for what was summed so far, and for what comes with this score.
  struct Step {
    float old_share;
    float weight;
  };

  DEPTHROUTE_DEVICE Step add(float score, float count = 1) {
    const float higher = fmaxf(peak, score);
    const Step step = {fast_exp(peak - higher), fast_exp(score - higher)};
    peak = higher;
    total = total * step.old_share + count * step.weight;
    return step;
  }

  DEPTHROUTE_DEVICE float logsumexp() const { return peak + logf(total); }
};

template <Format F>
struct Block {
  static constexpr int kLanes = lanes_of(F);
  using Values = Pack<kLanes>;

  const Grid& grid;
  float* partials;

  template <typename Body>
  DEPTHROUTE_DEVICE void each_token(const Body& body) const {
    for (int64_t token = block_index(); token < grid.tokens; token += grid.blocks) body(token);
  }

  DEPTHROUTE_DEVICE int64_t first_column() const { return thread_index() * kLanes; }
  DEPTHROUTE_DEVICE int64_t columns_at_once() const { return grid.threads * kLanes; }
  DEPTHROUTE_DEVICE bool is_wide() const { return grid.width > columns_at_once(); }

  // This thread's columns.
  template <typename Body>
  DEPTHROUTE_DEVICE void each_column(const Body& body) const {
    DEPTHROUTE_ROLLED for (int64_t column = first_column(); column < grid.width; column += columns_at_once())
        body(column);
  }

  // Likewise, but all threads take every turn. One that is past the row's end is idle, and is given the first column.
  template <typename Body>
  DEPTHROUTE_DEVICE void each_turn(const Body& body) const {
    DEPTHROUTE_ROLLED for (int64_t start = 0; start < grid.width; start += columns_at_once()) {
      const bool active = start + first_column() < grid.width;
      body(active ? start + first_column() : 0, active, /*is_first=*/start == 0);
    }
  }

  DEPTHROUTE_DEVICE auto fetch(const void* rows, int64_t offset) const {
    return Access<F>::fetch(grid.type, rows, offset);
  }
  template <typename Fetched>
  static DEPTHROUTE_DEVICE Values unpack(const Fetched& fetched) {
    return Access<F>::unpack(fetched);
  }
  DEPTHROUTE_DEVICE Values load(const void* rows, int64_t offset) const { return unpack(fetch(rows, offset)); }
  DEPTHROUTE_DEVICE void store(void* rows, int64_t offset, const Values& values) const {
    Access<F>::store(grid.type, rows, offset, values);
  }
  static DEPTHROUTE_DEVICE Values load_floats(const float* floats) { return load_pack<kLanes>(floats); }

  // For what may be absent.
  DEPTHROUTE_DEVICE Values load_or_zero(const void* rows, int64_t offset) const {
    return rows != nullptr ? load(rows, offset) : Values{};
  }
  static DEPTHROUTE_DEVICE Values floats_or_zero(const float* floats, int64_t offset) {
    return floats != nullptr ? load_floats(floats + offset) : Values{};
  }

  // Up to four sums over the block, for all its threads. It is a barrier.
  template <int N>
  DEPTHROUTE_DEVICE Pack<N> sums(const Pack<N>& values) const {
    static_assert(N <= 4);
    write_warp_sums(partials + thread_index() / kWarp * N, values);
    sync_block();
    Pack<N> result{};
    DEPTHROUTE_ROLLED for (int warp = 0; warp < grid.threads / kWarp; ++warp) {
      result = result + pack_of<N>([&](int i) { return partials[warp * N + i]; });
    }
    sync_block();
    return result;
  }
  DEPTHROUTE_DEVICE float sum(float value) const { return sums(Pack<1>{{value}})[0]; }

  // Joins the softmaxes of the threads that are a multiple of `Apart` apart, through `space` [warps, 2 · Apart].
  template <int Apart>
  DEPTHROUTE_DEVICE RunningSoftmax join(RunningSoftmax own, float* space) const {
    DEPTHROUTE_UNROLLED for (int mask = kWarp / 2; mask >= Apart; mask /= 2) {
      const float peak = shuffle_xor(own.peak, mask);
      own.add(peak, shuffle_xor(own.total, mask));
    }
    float* column = space + 2 * (thread_index() % Apart);
    if (thread_index() % kWarp < Apart) {
      column[thread_index() / kWarp * 2 * Apart] = own.peak;
      column[thread_index() / kWarp * 2 * Apart + 1] = own.total;
    }
    sync_block();
    RunningSoftmax all;
    DEPTHROUTE_ROLLED for (int warp = 0; warp < grid.threads / kWarp; ++warp) {
      all.add(column[warp * 2 * Apart], column[warp * 2 * Apart + 1]);
    }
    sync_block();
    return all;
  }

  DEPTHROUTE_DEVICE float mean_of(float sum) const { return sum * fast_inverse(static_cast<float>(grid.width)); }
  DEPTHROUTE_DEVICE float inverse_rms(float squares, float eps) const { return inverse_root(mean_of(squares) + eps); }

  DEPTHROUTE_DEVICE float* own_sums() const { return grid.sums + block_index() * grid.sum_count; }
};

// A thread's part of a row, from one pass over the columns to the next: in registers, or in `memory` if that is not
// null.
template <int N>
struct KeptRow {
  float* memory;
  Pack<N> held = {};

  DEPTHROUTE_DEVICE Pack<N> get(int64_t column) const {
    return memory != nullptr ? load_pack<N>(memory + column) : held;
  }
  DEPTHROUTE_DEVICE void set(int64_t column, const Pack<N>& values) {
    held = values;
    if (memory != nullptr) store_pack(memory + column, values);
  }
};

template <Format F>
DEPTHROUTE_DEVICE KeptRow<Block<F>::kLanes> kept_row(const Block<F>& block) {
  return {block.is_wide() ? block.grid.spill + block_index() * block.grid.width : nullptr};
}

// A block's sums over its tokens, column by column. They stay in registers if a thread has only one place to add to.
template <int N>
class ColumnSums {
 public:
  DEPTHROUTE_DEVICE ColumnSums(float* sums, bool has_many_places)
      : sums_(sums), row_{has_many_places ? sums : nullptr} {}

  DEPTHROUTE_DEVICE void add(int64_t column, const Pack<N>& values) {
    row_.set(column, row_.get(column) + values);
    last_column_ = column;
  }
  DEPTHROUTE_DEVICE void finish() const {
    if (row_.memory == nullptr && last_column_ >= 0) store_pack(sums_ + last_column_, row_.held);
  }

 private:
  float* sums_;
  KeptRow<N> row_;
  int64_t last_column_ = -1;
};

}  // namespace depthroute::ops::cuda
