#pragma once

#include "ops/cpu/launch.h"

namespace depthroute::ops::cpu {

struct WeightedSum {
  int64_t rows;
  int64_t width;
  const Rows* terms;
  int64_t term_count;
  const float* weights;  // null for ones
  Rows sum;

  Cost cost() const { return {"weighted sum", 0, rows * width * (term_count * bytes_in(terms[0]) + bytes_in(sum))}; }
  template <Isa>
  void run() const;
};

// products[i] is the sum of the elements of terms[i] times those of `factor`.
struct InnerProducts {
  int64_t rows;
  int64_t width;
  const Rows* terms;
  int64_t term_count;
  Rows factor;
  float* products;

  Cost cost() const {
    return {"weighted sum: weights", 0, rows * width * (term_count * bytes_in(terms[0]) + bytes_in(factor))};
  }
  template <Isa>
  void run() const;
};

}  // namespace depthroute::ops::cpu
