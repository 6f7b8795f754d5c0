#include "model/stream/route_watch.h"

#include <ATen/ops/stack.h>

#include <utility>

namespace depthroute {

RouteWatch::RouteWatch(Probe& probe, at::Tensor queries, int64_t heads, at::Tensor embedding)
    : probe_(&probe), queries_(std::move(queries)), heads_(heads), stream_(std::move(embedding)) {}

void RouteWatch::advance(int64_t done, const at::Tensor& output) {
  if (output.defined()) stream_ = stream_.add(output);
  probe_->on_stream(done, stream_);
}

void RouteWatch::read(int64_t reader, const ops::ReadoutInput& input, const std::string& name, bool passing) {
  const auto add = [&](const std::string& label, int64_t rank, const ops::Source& source) {
    const at::Tensor scores = ops::unit_rms(source.values, input.norm.eps).matmul(queries_.t());
    scored_.push_back({{label, rank, {}}, scores, source.first_reader, source.end_reader});
  };
  if (input.null.defined()) add("null", -1, {input.null, reader, reader + 1});
  if (input.source.values.defined()) add(name, passing ? queries_.size(0) : reader, input.source);

  std::vector<RoutedSource> sources;
  std::vector<at::Tensor> scores;
  for (const Scored& scored : scored_) {
    if (reader < scored.first_reader || scored.end_reader <= reader) continue;
    sources.push_back(scored.source);
    scores.push_back(
        scored.scores.narrow(-1, reader * heads_, heads_).expand({stream_.size(0), stream_.size(1), heads_}));
  }
  if (sources.empty()) return;
  const at::Tensor weights = at::stack(scores).softmax(0);
  for (int64_t index = 0; index < std::ssize(sources); ++index) sources[index].weights = weights[index];
  probe_->on_readout(reader, sources);
}

}  // namespace depthroute
