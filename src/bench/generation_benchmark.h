#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "bench/rounds.h"
#include "model/config.h"

namespace depthroute {

// Times the generation loop, greedy and deaf to end tokens, on random prompts.
struct GenerationBenchmark {
  ModelConfig model;
  std::optional<Path> folder = {};  // holds the weights of `model`; without one they are random
  Placement placement = {};
  std::vector<NamedVariant> variants = {};
  int64_t batch = 1;
  int64_t prompt_tokens = 512;
  int64_t new_tokens = 128;  // decode steps, after the token that the prefill chooses
  int64_t rounds = 1;
  bool profile = false;
};

struct PhaseMeasurement {
  Speed speed;
  StepProfile profile;  // of the median round: the whole prefill, or one decode step
};

struct GenerationMeasurement {
  std::string name;
  int64_t parameters = 0;
  PhaseMeasurement prefill;
  PhaseMeasurement decode;
  // The least that the average decode step must read: the weights that it multiplies, and the cache.
  int64_t bytes_per_step = 0;
  // The cache of the prompts: by its shape, and by the resident memory that dropping it gives back.
  int64_t cache_bytes = 0;
  int64_t resident_cache_bytes = 0;
};

struct GenerationResults {
  std::vector<GenerationMeasurement> measurements;  // one for each variant, the baseline first
  // On a CPU: reading as many bytes as the baseline's step, and, with a profile, multiplying.
  std::optional<ops::MachinePeaks> peaks;
};

GenerationResults run_generation_benchmark(const GenerationBenchmark& benchmark);

Json to_json(const GenerationBenchmark& benchmark, const GenerationResults& results);
std::string format_measurements(const GenerationBenchmark& benchmark, const GenerationResults& results);

}  // namespace depthroute
