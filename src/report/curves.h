#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "base/files.h"
#include "base/json.h"

namespace depthroute {

struct TracePoint {
  double tokens = 0;
  double seconds = 0;  // spent in steps so far
  double value = 0;
};

// By step.
using Trace = std::map<int64_t, TracePoint>;

// A run's metrics as they stand. In all but `held_out`, a point is the mean of a stretch of steps.
struct RunTraces {
  explicit RunTraces(const Path& run);

  int64_t steps = 0;
  int64_t tokens = 0;
  Trace loss;
  Trace held_out;
  Trace gradient_norm;
  Trace learning_rate;
  Trace speed;
};

// At the steps that both have.
Trace subtract_traces(const Trace& trace, const Trace& baseline);

enum class Band : std::uint8_t { range, interval };

// The lists `tokens`, `seconds`, `mean`, `low` and `high`, at the steps that all traces have. Traces of
// other lengths, as under a budget of time, are matched by the share of their run. With one trace, `low` and
// `high` are empty.
Json combine_traces(const std::vector<Trace>& traces, Band band);

}  // namespace depthroute
