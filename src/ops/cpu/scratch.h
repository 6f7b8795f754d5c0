#pragma once

#include <cstdint>

namespace depthroute::ops::cpu {

// Uninitialised, aligned memory for the length of a scope. A thread gets the same small buffers again and again, so
// that they stay in its cache.
class Scratch {
 public:
  explicit Scratch(int64_t floats);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[gnu::always_inline]] float* data() const { return data_; }

 private:
  float* data_;
};

}  // namespace depthroute::ops::cpu
