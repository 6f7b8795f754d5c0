#include "report/curves.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/arithmetic.h"
#include "run/metrics.h"
#include "study/statistics.h"

namespace depthroute {
namespace {

Trace average_stretches(const Trace& trace) {
  constexpr int64_t kMostPoints = 100;
  const int64_t stretch = divide_up(std::ssize(trace), kMostPoints);
  Trace averaged;
  TracePoint sum;
  int64_t count = 0;
  for (const auto& [step, point] : trace) {
    sum = {sum.tokens + point.tokens, sum.seconds + point.seconds, sum.value + point.value};
    if (++count < stretch && step != trace.rbegin()->first) continue;
    const auto size = static_cast<double>(count);
    averaged[step] = {sum.tokens / size, sum.seconds / size, sum.value / size};
    sum = {};
    count = 0;
  }
  return averaged;
}

// The point that lies as far through the trace as `step` does through `last` steps. Nothing where runs of one length
// did not all log it.
std::optional<TracePoint> point_like(const Trace& trace, int64_t step, int64_t last) {
  if (trace.empty()) return std::nullopt;
  const int64_t own_last = trace.rbegin()->first;
  if (own_last == last || last == 0) return trace.contains(step) ? std::optional(trace.at(step)) : std::nullopt;
  const double place = static_cast<double>(step) / static_cast<double>(last) * static_cast<double>(own_last);
  const auto after = trace.lower_bound(std::min(own_last, static_cast<int64_t>(std::ceil(place))));
  if (after == trace.begin()) return after->second;
  const auto& [before_step, before] = *std::prev(after);
  const double share = (place - static_cast<double>(before_step)) / static_cast<double>(after->first - before_step);
  const TracePoint& next = after->second;
  return TracePoint{std::lerp(before.tokens, next.tokens, share), std::lerp(before.seconds, next.seconds, share),
                    std::lerp(before.value, next.value, share)};
}

}  // namespace

RunTraces::RunTraces(const Path& run) {
  double seconds = 0;
  for_each_whole_row(run / kMetricsFile, [&](const Json& /*row*/, const JsonFields& fields) {
    steps = fields.get<int64_t>("step");
    const auto add = [&](Trace& trace, const char* key) {
      trace[steps] = {static_cast<double>(tokens), seconds, fields.get<double>(key)};
    };
    if (!fields.has("loss")) return add(held_out, "held_out_loss");
    tokens = fields.get<int64_t>("tokens");
    seconds += fields.get<double>("seconds");
    add(loss, "loss");
    if (fields.has("grad_norm")) add(gradient_norm, "grad_norm");
    add(learning_rate, "lr");
    add(speed, "tokens_per_second");
  });
  for (Trace* trace : {&loss, &gradient_norm, &learning_rate, &speed}) *trace = average_stretches(*trace);
}

Trace subtract_traces(const Trace& trace, const Trace& baseline) {
  Trace differences;
  for (const auto& [step, point] : trace) {
    if (baseline.contains(step))
      differences[step] = {point.tokens, point.seconds, point.value - baseline.at(step).value};
  }
  return differences;
}

Json combine_traces(const std::vector<Trace>& traces, Band band) {
  Json curve;
  for (const char* key : {"tokens", "seconds", "mean", "low", "high"}) curve[key] = Json::array();
  if (traces.empty()) return curve;
  for (const auto& [step, first] : traces.front()) {
    std::vector<double> values;
    std::vector<double> seconds;
    std::vector<double> tokens;
    for (const Trace& trace : traces) {
      const std::optional<TracePoint> point = point_like(trace, step, traces.front().rbegin()->first);
      if (!point) break;
      values.push_back(point->value);
      seconds.push_back(point->seconds);
      tokens.push_back(point->tokens);
    }
    if (values.size() < traces.size()) continue;
    const Estimate estimate = estimate_mean(values);
    curve["tokens"].push_back(mean_of(tokens));
    curve["seconds"].push_back(mean_of(seconds));
    curve["mean"].push_back(estimate.mean);
    if (!estimate.margin) continue;
    curve["low"].push_back(band == Band::range ? std::ranges::min(values) : estimate.mean - *estimate.margin);
    curve["high"].push_back(band == Band::range ? std::ranges::max(values) : estimate.mean + *estimate.margin);
  }
  return curve;
}

}  // namespace depthroute
