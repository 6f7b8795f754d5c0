#include "ops/gemm/gemm_kernel.h"

#include "ops/cpu/few_rows.h"
#include "ops/cpu/row_tasks.h"
#include "ops/cpu/tile.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

// A strip of the left factor stays in the first-level cache while a block of the right one streams from the second.
constexpr int64_t kRightBlockWords = 6 * 256 * kPanel;
constexpr int64_t kLongestPlainRun = 1536;
constexpr int64_t kLongestPackedRun = 256;
constexpr int64_t kMostRows = 256;
constexpr int64_t kMostThinResults = 4096;
// Less work than this is not worth waking a thread for.
constexpr int64_t kSmallestTask = 1 << 18;

// The size of equal blocks, each a multiple of `unit`, when `total` is cut into `parts`.
int64_t block_size(int64_t total, int64_t parts, int64_t unit) { return round_up(divide_up(total, parts), unit); }

template <typename T>
class Product {
 public:
  explicit Product(const Gemm& gemm)
      : gemm_(gemm),
        packs_left_(!rows_are_words<T>(gemm.left.depth)),
        words_(words_for<T>(gemm.left.depth)),
        run_(block_size(words_, divide_up(words_, packs_left_ ? kLongestPackedRun : kLongestPlainRun), 1)) {
    const int64_t rows = gemm.left.outer;
    const int64_t row_unit = packs_left_ ? kPanel : 4;
    const int64_t threads = thread_count();
    const int64_t wanted = threads == 1 ? 1 : lesser(4 * threads, rows * gemm.columns * words_ / kSmallestTask);
    task_rows_ = block_size(rows, divide_up(rows, kMostRows), row_unit);
    task_columns_ = round_up(gemm.columns, kPanel);
    while (divide_up(rows, task_rows_) * divide_up(gemm.columns, task_columns_) < wanted) {
      // Tasks that share rows each pack them again, so then it is the rows that are split.
      const bool can_split_rows = task_rows_ > greater(kPanel, 24);
      if (can_split_rows && (packs_left_ || task_rows_ >= task_columns_ || task_columns_ == kPanel)) {
        task_rows_ = block_size(task_rows_, 2, row_unit);
      } else if (task_columns_ > kPanel) {
        task_columns_ = block_size(task_columns_, 2, kPanel);
      } else {
        break;
      }
    }
  }

  void run() const {
    const int64_t across = divide_up(gemm_.columns, task_columns_);
    parallel(divide_up(gemm_.left.outer, task_rows_) * across,
             [&](int64_t task) { run_task(task / across * task_rows_, task % across * task_columns_); });
  }

 private:
  Left left_block(int64_t first_row, int64_t rows, int64_t word, float* space) const {
    const Factor& left = gemm_.left;
    const int64_t start = word * kDepth<T>;
    if (!packs_left_) return Left::of(row<T>(left.rows, first_row) + start, left.rows.stride);
    const int64_t depth = lesser(run_ * kDepth<T>, left.depth - start);
    const Panels panels = {space, run_};
    pack_rows<T>(row<T>(left.rows, first_row) + start, left.rows.stride, rows, depth, panels);
    return Left::of(panels);
  }

  static Rows block_of(const Rows& rows, int64_t first_row, int64_t first_column) {
    return with_type(
        rows.type, [&]<typename R>() { return Rows{row<R>(rows, first_row) + first_column, rows.stride, rows.type}; });
  }

  void run_task(int64_t first_row, int64_t first_column) const {
    const int64_t rows = lesser(task_rows_, gemm_.left.outer - first_row);
    const int64_t columns = lesser(task_columns_, gemm_.columns - first_column);
    const Rows result = block_of(gemm_.result, first_row, first_column);
    // A sum that takes several runs is kept in float32 until it is whole.
    const bool staged = result.type == Type::bf16 && run_ < words_;
    const Scratch left_space(packs_left_ ? round_up(rows, kPanel) * run_ : 0);
    const Scratch stage(staged ? rows * task_columns_ : 0);
    const Rows sums = staged ? Rows{stage.data(), task_columns_, Type::f32} : result;
    const int64_t widest = greater(kRightBlockWords / run_ / kPanel, 1) * kPanel;
    const int64_t block = block_size(columns, divide_up(columns, widest), kPanel);

    for (int64_t word = 0; word < words_; word += run_) {
      const Left left = left_block(first_row, rows, word, left_space.data());
      for (int64_t column = 0; column < columns; column += block) {
        multiply<T>(left, Panels{gemm_.packed_right, words_}.from(first_column + column, word),
                    {rows, lesser(block, columns - column), lesser(run_, words_ - word)}, block_of(sums, 0, column),
                    word > 0 ? Write::add : Write::replace);
      }
    }
    for (int64_t i = 0; staged && i < rows; ++i) copy(row<Bf16>(result, i), row<float>(sums, i), columns);
  }

  Gemm gemm_;
  bool packs_left_;
  int64_t words_;
  int64_t run_;  // words summed in registers at a time
  int64_t task_rows_ = 0;
  int64_t task_columns_ = 0;
};

// A task sums one block of the gradient over a range of tokens. It packs both factors itself, a run of tokens at a
// time, so that what it multiplies is in its own cache.
template <typename T>
class GradientProduct {
 public:
  explicit GradientProduct(const GradientGemm& gemm) : gemm_(gemm) {
    const int64_t threads = thread_count();
    const int64_t wanted = threads == 1 ? 1 : lesser(2 * threads, height_ * width_ * depth_ / kSmallestTask);
    // A small gradient is shared out by tokens, since each block of it would pack its factors again.
    const auto tasks = [&] { return blocks() * divide_up(depth_, task_depth_); };
    while (tasks() < wanted && task_depth_ > kRun) task_depth_ = block_size(task_depth_, 2, kRun);
    while (tasks() < wanted && task_rows_ > kPanel) task_rows_ = block_size(task_rows_, 2, kPanel);
  }

  void run() const {
    const int64_t ranges = divide_up(depth_, task_depth_);
    const int64_t size = height_ * width_;
    const Scratch partials((ranges - 1) * size);
    parallel(ranges * blocks(), [&](int64_t task) {
      const int64_t range = task / blocks();
      run_task(task % blocks(), range * task_depth_,
               range == 0 ? gemm_.result : Rows{partials.data() + (range - 1) * size, width_},
               range == 0 && gemm_.accumulate);
    });
    if (ranges == 1) return;
    RowTasks(height_, width_ * ranges).run([&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        for_vectors(width_, [&, sums = row<float>(gemm_.result, i)](int64_t j, int64_t count) {
          Vec sum = load(sums + j, count);
          for (int64_t range = 1; range < ranges; ++range)
            sum += load(partials.data() + (range - 1) * size + i * width_ + j, count);
          store(sums + j, sum, count);
        });
      }
    });
  }

 private:
  static constexpr int64_t kRun = kLongestPackedRun * kDepth<T>;  // tokens
  // A block's packed run of the right factor stays in the second-level cache, while slabs of the left one pass through.
  static constexpr int64_t kBlockRows = 512;
  static constexpr int64_t kBlockColumns = 256;
  static constexpr int64_t kSlab = 64;

  int64_t blocks() const { return divide_up(height_, task_rows_) * divide_up(width_, task_columns_); }

  void run_task(int64_t block, int64_t first_token, const Rows& result, bool accumulate) const {
    const int64_t across = divide_up(width_, task_columns_);
    const int64_t first_row = block / across * task_rows_;
    const int64_t first_column = block % across * task_columns_;
    const int64_t rows = lesser(task_rows_, height_ - first_row);
    const int64_t columns = lesser(task_columns_, width_ - first_column);
    const int64_t end = lesser(first_token + task_depth_, depth_);
    const Rows& left = gemm_.left.rows;
    const Rows& right = gemm_.right.rows;
    const PanelScratch<T> left_space(kSlab, kRun);
    const PanelScratch<T> right_space(columns, kRun);
    for (int64_t token = first_token; token < end; token += kRun) {
      const int64_t tokens = lesser(kRun, end - token);
      pack_columns<T>(row<T>(right, token) + first_column, right.stride, columns, tokens, right_space.panels);
      for (int64_t i = 0; i < rows; i += kSlab) {
        const T* slab = row<T>(left, token) + first_row + i;
        const int64_t height = lesser(kSlab, rows - i);
        pack_columns<T>(slab, left.stride, height, tokens, left_space.panels);
        multiply<T>(Left::of(left_space.panels), right_space.panels, {height, columns, words_for<T>(tokens)},
                    {row<float>(result, first_row + i) + first_column, result.stride},
                    accumulate || token > first_token ? Write::add : Write::replace);
      }
    }
  }

  GradientGemm gemm_;
  int64_t height_ = gemm_.left.outer;
  int64_t width_ = gemm_.right.outer;
  int64_t depth_ = gemm_.left.depth;
  int64_t task_rows_ = block_size(height_, divide_up(height_, kBlockRows), kPanel);
  int64_t task_columns_ = block_size(width_, divide_up(width_, kBlockColumns), kPanel);
  int64_t task_depth_ = depth_;
};

template <typename T, typename Stored>
void pack_right(const Factor& factor, float* packed) {
  const Panels panels = {packed, words_for<T>(factor.depth)};
  const int64_t stride = factor.rows.stride;
  if (factor.transposed) {
    constexpr int64_t kRows = 64;
    parallel(divide_up(factor.depth, kRows), [&](int64_t task) {
      const int64_t first = task * kRows;
      pack_columns<T>(row<Stored>(factor.rows, first), stride, factor.outer, lesser(kRows, factor.depth - first),
                      panels.from(0, first / kDepth<T>));
    });
  } else {
    parallel(divide_up(factor.outer, kPanel), [&](int64_t task) {
      const int64_t first = task * kPanel;
      pack_rows<T>(row<Stored>(factor.rows, first), stride, lesser(kPanel, factor.outer - first), factor.depth,
                   panels.from(first, 0));
    });
  }
}

template <typename T, typename Result>
void multiply_thin(const ThinGemm& gemm) {
  const Factor& left = gemm.left;
  const Factor& right = gemm.right;
  // Consecutive tasks continue the same four streams, so they can be short enough for the threads to end together.
  constexpr int64_t kTasksPerThread = 16;
  const int64_t quarter = divide_up(right.outer, kTileWidth);
  const int64_t work = right.outer * right.depth * left.outer;
  const int64_t tasks = lesser(kTasksPerThread * thread_count(), divide_up(work, kSmallestTask / 8));
  const int64_t slice = lesser(block_size(quarter, tasks, 4), kMostThinResults / kTileWidth / left.outer);
  const FewRows<T> rows(row<T>(left.rows, 0), left.rows.stride, left.outer, left.depth);
  parallel(divide_up(quarter, slice), [&](int64_t task) {
    const int64_t begin = task * slice;
    const int64_t size = lesser(slice, quarter - begin);
    float space[kMostThinResults];
    const FloatRows dots = {space, kTileWidth * size};
    rows.dot_slices(row<T>(right.rows, 0), right.rows.stride, right.outer, begin, size, dots);
    for (int64_t i = 0; i < left.outer; ++i) {
      for (int64_t part = 0, first = begin; part < kTileWidth && first < right.outer; ++part, first += quarter) {
        copy(row<Result>(gemm.result, i) + first, dots.data + i * dots.stride + part * size,
             lesser(size, right.outer - first));
      }
    }
  });
}

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
int64_t PackedSize::run<kIsa>() const {
  return with_type(compute, [&]<typename T>() { return packed_size<T>(factor.outer, factor.depth); });
}

template <>
void PackRight::run<kIsa>() const {
  with_type(compute, [&]<typename T>() {
    with_type(factor.rows.type, [&]<typename Stored>() { pack_right<T, Stored>(factor, packed); });
  });
}

template <>
void Gemm::run<kIsa>() const {
  with_type(left.rows.type, [&]<typename T>() { Product<T>(*this).run(); });
}

template <>
void GradientGemm::run<kIsa>() const {
  with_type(left.rows.type, [&]<typename T>() { GradientProduct<T>(*this).run(); });
}

template <>
void ThinGemm::run<kIsa>() const {
  with_type(left.rows.type,
            [&]<typename T>() { with_type(result.type, [&]<typename Result>() { multiply_thin<T, Result>(*this); }); });
}

}  // namespace depthroute::ops::cpu
