#include <algorithm>
#include <utility>

#include "ops/cpu/tensors.h"
#include "ops/readout/readout_records.h"

namespace depthroute::ops::cpu {
namespace {

Reader reader_of(const ReaderRecord& record) {
  return {rows_of(record.gradient), floats_of(record.log_totals), floats_of(record.mean_pulls), record.gate};
}

std::vector<Reader> readers_between(const std::vector<ReaderRecord>& records, int64_t first, int64_t end) {
  std::vector<Reader> readers;
  for (int64_t index = first; index < end; ++index) readers.push_back(reader_of(records[index]));
  return readers;
}

void gather_far_readers(const SourceList& group, const std::vector<ReaderRecord>& records, int64_t first) {
  const std::vector<Reader> readers = readers_between(records, first, std::ssize(records));
  if (group.empty() || readers.empty()) return;
  std::vector<GatheringSource> sources;
  for (const auto& source : group) {
    source->score_gradients = source->scores.new_empty(source->scores.sizes());
    source->far_gradient = source->values.new_empty(source->values.sizes());
    source->first_far_reader = first;
    sources.push_back({source->scored_from(first),
                       floats_of(source->score_gradients) + (first - source->first_reader) * kTileTokens,
                       rows_of(source->far_gradient)});
  }
  const at::Tensor& like = group[0]->values;
  launch(GatherReaders{row_count(like), like.size(-1), sources.data(), std::ssize(sources), readers.data(),
                       std::ssize(readers)});
}

// The gradients of the null source as a value, and of its score.
std::pair<at::Tensor, at::Tensor> null_gradients(const ReaderRecord& reader, const at::Tensor& null,
                                                 const at::Tensor& score) {
  const int64_t tokens = reader.mean_pulls.size(0);
  const at::Tensor weights = score[0].sub(reader.log_totals.narrow(0, 0, tokens)).exp_().mul_(reader.gate);
  const at::Tensor value = weights.matmul(reader.gradient.view({tokens, -1}).to(at::kFloat));
  return {value, value.dot(null.to(at::kFloat)).sub_(weights.dot(reader.mean_pulls))};
}

}  // namespace

Tensors ReadoutBackwardPass::operator()(const Tensors& gradients) const {
  // The first readout to run backward is the last whose result was used.
  if (readers->empty()) readers->resize(index + 1);
  gather_far_readers(group, *readers, index + 1);

  const NormBackwardCall call(norm, gradients[1], gradients[2]);
  const int64_t width = call.kernel.width;
  ReaderRecord& reader = (*readers)[index];
  if (mix.defined()) {
    reader = {mix.new_empty(mix.sizes()), log_totals, empty_as(mix, {call.kernel.tokens}, at::kFloat), gate};
  }
  ReadoutBackward kernel{};
  kernel.norm = call.kernel;
  kernel.mix = rows_of(mix);
  kernel.reader = reader_of(reader);

  const int64_t end_reader = born ? std::min(born->end_reader, std::ssize(*readers)) : 0;
  std::vector<Reader> near_readers;
  at::Tensor source_gradient;
  if (born && born->first_reader < end_reader) {
    const bool has_far_readers = born->far_gradient.defined();
    if (!has_far_readers) born->score_gradients = born->scores.new_empty(born->scores.sizes());
    near_readers = readers_between(*readers, born->first_reader, has_far_readers ? born->first_far_reader : end_reader);
    if (born_is_update) {
      kernel.source_gradient = std::exchange(kernel.norm.update_gradient, {});
    } else {
      source_gradient = born->values.new_empty(born->values.sizes());
      kernel.source_gradient = rows_of(source_gradient);
    }
    kernel.born = born->as_new_source(end_reader - born->first_reader);
    kernel.near_readers = near_readers.data();
    kernel.near_count = std::ssize(near_readers);
    kernel.score_gradients = floats_of(born->score_gradients);
    kernel.far_gradient = rows_of(born->far_gradient);
    kernel.source_is_update = born_is_update;
  }
  const at::Tensor sums = norm.gain.new_empty({1 + kernel.born.readers, width});
  kernel.sums = floats_of(sums);
  launch(kernel);

  const at::Tensor query_gradient = gradients[0].defined() ? gradients[0].clone() : norm.gain.new_zeros(query_shape);
  if (kernel.born.readers > 0) query_gradient.narrow(0, born->first_reader, kernel.born.readers).add_(sums.slice(0, 1));
  const auto [null_gradient, null_score_gradient] =
      null.defined() ? null_gradients(reader, null, null_score) : std::pair<at::Tensor, at::Tensor>();
  return {query_gradient,
          call.stream_gradient,
          call.update_gradient,
          source_gradient,
          null_gradient,
          null_score_gradient,
          has_gate && mix.defined() ? reader.mean_pulls.sum() : at::Tensor(),
          call.gain_gradient.copy_(sums[0])};
}

}  // namespace depthroute::ops::cpu
