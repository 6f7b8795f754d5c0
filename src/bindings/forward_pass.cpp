// One forward pass of the Hugging Face class. Python owns the weights and runs the projections, so that FSDP and
// adapters find the modules that they expect. The stream, the norms and attention run here, with their pathways.

#include <ATen/ops/cat.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/custom_class.h>
#include <torch/library.h>

#include <array>
#include <optional>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "bindings/python_values.h"
#include "model/attention/pathway.h"
#include "model/rope.h"
#include "model/stream/pathway.h"

namespace depthroute::bindings {
namespace {

using MaybeTensor = std::optional<at::Tensor>;
using TensorVector = std::vector<at::Tensor>;

// The ops choose their own precision.
struct WithoutAutocast {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autocast_dispatch_keyset};
};

// Copied for training: a backward pass may hold its address, and FSDP moves a weight between the two passes.
at::Tensor small_weight(const MaybeTensor& weight) {
  return weight ? weight->to(at::kFloat, /*non_blocking=*/false, /*copy=*/at::GradMode::is_enabled()) : at::Tensor();
}

Weights pathway_weights(const TensorDict& tensors) {
  std::vector<Parameter> parameters;
  for (const auto& entry : tensors) {
    parameters.push_back(
        {{entry.key(), entry.value().sizes().vec(), TensorRole::pathway}, small_weight(entry.value())});
  }
  return Weights(std::move(parameters));
}

// One layer's part of a transformers cache, which is [rows, heads, tokens, head width].
class LayerHistory final : public KvStore {
 public:
  LayerHistory(const MaybeTensor& keys, const MaybeTensor& values) : earlier_{keys, values} {}

  at::Tensor extend(int64_t /*layer*/, Kind kind, const at::Tensor& fresh, const Batch& /*batch*/) override {
    const auto index = static_cast<size_t>(kind);
    const MaybeTensor& earlier = earlier_.at(index);
    const at::Tensor all =
        earlier ? at::cat({earlier->to(fresh.dtype()), fresh.transpose(1, 2)}, 2) : fresh.transpose(1, 2);
    now.at(index) = all;
    return earlier ? all.transpose(1, 2) : fresh;
  }

  std::array<MaybeTensor, 2> now;  // empty for what the layer does not store

 private:
  std::array<MaybeTensor, 2> earlier_;
};

class ForwardPass final : public torch::CustomClassHolder {
 public:
  ForwardPass(const std::string& config, const at::Tensor& embedding, const at::Tensor& positions,
              const MaybeTensor& padding, at::ScalarType dtype, const TensorDict& stream_tensors)
      : config_(parse_config(config)),
        dtype_(dtype),
        stream_weights_(pathway_weights(stream_tensors)),
        stream_pathway_(make_stream_pathway(config_)),
        attention_(make_attention_pathway(config_)) {
    const WithoutAutocast precise;
    if ((config_.window || config_.rope.scaling == RopeScaling::dynamic) && !positions.is_meta()) {
      require_positions(config_, positions.max().item<int64_t>() + 1);
    }
    batch_.positions = positions;
    // Padding at a row's start is a document of its own.
    if (padding) batch_.document_starts = padding->unsqueeze(1);
    stream_ = stream_pathway_->begin(stream_weights_, embedding.to(at::kFloat), dtype);
    if (config_.traits().learned_positions) return;
    const at::Tensor frequencies = rope_frequencies(config_.rope, config_.head_width).to(embedding.device());
    rotation_ = rope_rotation(config_.rope, frequencies, positions);
  }

  // As StreamPass::next.
  at::Tensor read(const MaybeTensor& output, const at::Tensor& gain, const MaybeTensor& bias) {
    const WithoutAutocast precise;
    require(stream_ != nullptr, "a layer ran twice; use gradient_checkpointing_enable(), not a wrapper around layers");
    const ops::Norm norm = {small_weight(gain), config_.eps, dtype_, config_.traits().layer_norm, small_weight(bias)};
    const SublayerInput input = stream_->next(done_++, output ? output->to(dtype_) : at::Tensor(), norm);
    require(!input.for_keys.defined() && !input.for_values.defined(),
            "the Hugging Face class projects queries, keys and values from one input");
    return input.main;
  }

  // A node that recomputes `attend` holds this pass, so the pass must let go of the graph.
  void close() {
    stream_.reset();
    stream_weights_ = Weights(std::vector<Parameter>());
  }

  // What enters the output projection, what the layer adds to `carried`, and the keys and values to cache.
  std::tuple<at::Tensor, TensorVector, MaybeTensor, MaybeTensor> attend(int64_t layer, const at::Tensor& projection,
                                                                        const MaybeTensor& query_gain,
                                                                        const MaybeTensor& key_gain,
                                                                        const TensorDict& tensors, TensorVector carried,
                                                                        const MaybeTensor& earlier_keys,
                                                                        const MaybeTensor& earlier_values) {
    const WithoutAutocast precise;
    const ops::HeadLayout layout = {.query_heads = config_.heads,
                                    .key_heads = attention_->projects_keys(layer) ? config_.kv_heads : 0,
                                    .value_heads = attention_->projects_values(layer) ? config_.kv_heads : 0,
                                    .head_width = config_.head_width,
                                    .query_gain = small_weight(query_gain),
                                    .key_gain = small_weight(key_gain),
                                    .eps = config_.eps};
    const Weights weights = pathway_weights(tensors);
    LayerHistory history(earlier_keys, earlier_values);
    const int64_t inherited = std::ssize(carried);
    ops::Heads heads = ops::split_heads(projection.to(dtype_), layout, rotation_);
    if (const double scale = config_.query_scale(layer); scale != 1) heads.queries = heads.queries.mul(scale);
    const at::Tensor attended = attention_->attend({layer, &weights, &history, batch_}, heads, carried);
    return {attended.flatten(2), {carried.begin() + inherited, carried.end()}, history.now[0], history.now[1]};
  }

 private:
  ModelConfig config_;
  at::ScalarType dtype_;
  Batch batch_;
  Weights stream_weights_;
  std::unique_ptr<StreamPathway> stream_pathway_;
  std::unique_ptr<AttentionPathway> attention_;
  std::unique_ptr<StreamPass> stream_;
  ops::Rotation rotation_;
  int64_t done_ = 0;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(depthroute, library) {
  library.class_<ForwardPass>("_ForwardPass")
      .def(torch::init<std::string, at::Tensor, at::Tensor, MaybeTensor, at::ScalarType, TensorDict>())
      .def("read", &ForwardPass::read)
      .def("close", &ForwardPass::close)
      .def("attend", &ForwardPass::attend);
}

}  // namespace depthroute::bindings
