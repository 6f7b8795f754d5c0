#include "retrofit/convert.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "base/error.h"
#include "base/printable.h"
#include "base/strings.h"
#include "checkpoint/model_stamp.h"
#include "infer/limits.h"
#include "infer/random_tokens.h"
#include "train/memory.h"

namespace depthroute {
namespace {

constexpr int64_t kProbeTokens = 64;

at::Tensor probe_logits(const Model& model) {
  const int64_t length = std::min(kProbeTokens, model.config().max_positions);
  const at::Tensor tokens = random_tokens(1, length, model.config().vocab, /*seed=*/0);
  const at::NoGradGuard no_gradients;
  return model.logits(model.hidden(tokens.to(model.placement().device)));
}

// Those that `config` uses, so that the others are reported only once.
StoredTensors used_tensors(const StoredTensors& stored, const ModelConfig& config) {
  StoredTensors used;
  for (const TensorSpec& spec : tensor_table(config)) {
    if (const auto found = stored.find(spec.name); found != stored.end()) used.insert(*found);
  }
  return used;
}

}  // namespace

Conversion convert_model(const Path& source, const Variant& asked, const Path& out, const Placement& placement) {
  require(!out.empty(), "--out is empty; name a folder");
  const ModelStamp stamp(source);
  const ModelConfig stored = read_model_config(source, std::nullopt);
  const Retrofit retrofit = plan_retrofit(read_stored_tensors(source, stored), stored, added_to(stored.variant, asked));
  ModelConfig before = stored;
  before.variant = retrofit.before;
  ModelConfig after = stored;
  after.variant = retrofit.after;
  require_fits_in_memory({after}, placement, Workload());
  AtomicFolder folder(out);

  const at::Tensor old_logits =
      probe_logits(load_model(source, used_tensors(read_stored_tensors(source, stored), before), before, placement));
  require(old_logits.isfinite().all().item<bool>(), source, ": ", kNotFinite);
  const StoredTensors tensors = retrofitted_tensors(read_stored_tensors(source, stored), stored, after.variant);
  const at::Tensor new_logits = probe_logits(load_model(source, tensors, after, placement));
  const auto change = new_logits.sub(old_logits).abs().max().item<double>();
  require(std::isfinite(change), "as '", after.variant.short_name(), "' the model's output is not finite");

  const Companions companions(source);
  save_model(folder.staging(), tensors, after, try_tokenizer(source), &companions);
  stamp.require_unchanged();
  folder.commit();
  return {.folder = out,
          .retrofit = retrofit,
          .parameters_before = count_parameters(before),
          .parameters = count_parameters(after),
          .largest_logit_change = change};
}

Json to_json(const Conversion& conversion) {
  return {{"model", conversion.folder.string()},
          {"variant", conversion.retrofit.after.short_name()},
          {"parameters", conversion.parameters},
          {"added_parameters", conversion.parameters - conversion.parameters_before},
          {"keeps_logits", conversion.retrofit.change != LogitChange::expected},
          {"largest_logit_change", conversion.largest_logit_change}};
}

std::string format_conversion(const Conversion& conversion) {
  const int64_t added = conversion.parameters - conversion.parameters_before;
  return concat("wrote ", printable(conversion.folder.string()), " as '", conversion.retrofit.after.short_name(),
                "': ", format_count(conversion.parameters), " parameters (", format_count(std::abs(added)),
                added < 0 ? " fewer" : " more", ")\n",    //
                conversion.retrofit.consequence(), "\n",  //
                "largest difference in a logit on the probe: ", std::setprecision(3), conversion.largest_logit_change,
                "\n");
}

}  // namespace depthroute
