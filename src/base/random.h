#pragma once

#include <cstdint>
#include <string_view>

namespace depthroute {

// Stored runs depend on these bits, so they are ours and not the standard library's.

// The SplitMix64 finaliser.
constexpr uint64_t scramble(uint64_t value) {
  value = (value ^ (value >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  value = (value ^ (value >> 27U)) * 0x94d049bb133111ebULL;
  return value ^ (value >> 31U);
}

// FNV-1a, scrambled.
class Hasher {
 public:
  constexpr explicit Hasher(uint64_t seed = 0) : state_(0xcbf29ce484222325ULL ^ scramble(seed)) {}

  constexpr void add(char byte) { state_ = (state_ ^ static_cast<unsigned char>(byte)) * 0x100000001b3ULL; }
  constexpr uint64_t result() const { return scramble(state_); }

 private:
  uint64_t state_;
};

constexpr uint64_t hash_bytes(std::string_view bytes, uint64_t seed = 0) {
  Hasher hasher(seed);
  for (const char byte : bytes) hasher.add(byte);
  return hasher.result();
}

class Random {
 public:
  explicit Random(uint64_t seed) : state_(scramble(seed)) {}

  uint64_t next() { return scramble(state_ += 0x9e3779b97f4a7c15ULL); }
  // In [0, bound); the modulo bias is negligible for bounds far below 2^64.
  int64_t below(int64_t bound) { return static_cast<int64_t>(next() % static_cast<uint64_t>(bound)); }
  // In [0, 1).
  double uniform() { return static_cast<double>(next() >> 11U) * 0x1p-53; }

 private:
  uint64_t state_;
};

}  // namespace depthroute
