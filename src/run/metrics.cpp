#include "run/metrics.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <functional>
#include <iomanip>
#include <utility>

#include "base/error.h"
#include "base/file_error.h"
#include "base/json.h"
#include "base/median.h"
#include "base/progress.h"

namespace depthroute {
namespace {

// Gives the number of kept rows that are training steps.
int64_t keep_rows(const Path& file, int64_t steps) {
  remove_unfinished_writes(file);
  AtomicFile kept(file);
  int64_t kept_steps = 0;
  for_each_whole_row(file, [&](const Json& row, const JsonFields& fields) {
    // A run that starts again is validated again at step 0.
    if (steps == 0 || fields.get<int64_t>("step") > steps) return;
    kept.write(to_json_line(row) + "\n");
    kept_steps += fields.has("loss") ? 1 : 0;
  });
  kept.commit();
  return kept_steps;
}

// No step depends on the rows, so a missing one is no reason to refuse a run.
Path keep_metrics(const Path& file, int64_t steps) {
  if (const int64_t missing = steps - keep_rows(file, steps); missing > 0) {
    warn(concat(file, " has lost ", missing, " of its ", steps, " steps, which its curves and times will lack"));
  }
  return file;
}

Path keep_layers(const Path& file, int64_t steps) {
  keep_rows(file, steps);
  return file;
}

// Each number under the keys that lead to it, with layers counted from 1: "mixing/gate/mlp/layer 02".
void add_tagged(TaggedScalars& scalars, const std::string& tag, const Json& value) {
  if (value.is_number()) scalars.emplace_back(tag, value.get<double>());
  if (!value.is_structured()) return;
  int64_t layer = 0;
  for (const auto& [key, part] : value.items()) {
    add_tagged(
        scalars,
        value.is_array() ? concat(tag, "/layer ", std::setw(2), std::setfill('0'), ++layer) : concat(tag, "/", key),
        part);
  }
}

TaggedScalars scalars_of_row(const Json& row) {
  constexpr std::array<std::pair<const char*, const char*>, 8> kTags = {
      {{"loss", "train/loss"},
       {"lr", "train/lr"},
       {"tokens_per_second", "train/tokens_per_second"},
       {"grad_norm", "train/grad_norm"},
       {"loss_scale", "train/loss_scale"},
       {"held_out_loss", "held_out/loss"},
       {"bits_per_byte", "held_out/bits_per_byte"},
       {"domain_losses", "held_out/domains"}}};
  TaggedScalars scalars;
  for (const auto& [key, tag] : kTags) {
    if (row.contains(key)) add_tagged(scalars, tag, row.at(key));
  }
  return scalars;
}

}  // namespace

MetricsLog::MetricsLog(const Path& run, int64_t steps_done)
    : run_(run),
      metrics_(keep_metrics(run / kMetricsFile, steps_done)),
      layers_(keep_layers(run / kLayersFile, steps_done)),
      events_(run, steps_done == 0 ? 0 : steps_done + 1) {}

void MetricsLog::copy_to(std::unique_ptr<WandbRun> wandb) {
  wandb_ = std::move(wandb);
  if (!wandb_->is_new()) return;
  for_each_whole_row(run_ / kMetricsFile, [this](const Json& row, const JsonFields& fields) {
    wandb_->add(fields.get<int64_t>("step"), scalars_of_row(row));
  });
}

bool MetricsLog::records_layers_at(int64_t step) {
  int64_t period = 10;
  while (step > 100 * period) period *= 10;
  return step == 1 || step % period == 0;
}

void MetricsLog::add_step(int64_t step, const StepResult& result, int64_t tokens_per_step) {
  const double speed = static_cast<double>(tokens_per_step) / result.seconds;
  Json row = {{"step", step},
              {"loss", result.loss},
              {"grad_norm", result.was_skipped() ? Json() : Json(result.gradient_norm)},
              {"lr", result.learning_rate},
              {"tokens", step * tokens_per_step},
              {"seconds", result.seconds},
              {"tokens_per_second", speed}};
  if (result.loss_scale) row["loss_scale"] = *result.loss_scale;
  add_row(step, row);
}

void MetricsLog::add_layers(int64_t step, const GradientNorms& norms, const Json& mixing) {
  Json parts = {{"embedding", norms.embedding}, {"attention", norms.attention}, {"mlp", norms.mlp}};
  if (!mixing.empty()) parts["pathway"] = norms.pathway;
  parts["rest"] = norms.rest;
  layers_.append(to_json_line({{"step", step}, {"grad_norms", parts}, {"mixing", mixing}}) + "\n");
  TaggedScalars scalars;
  add_tagged(scalars, "grad_norms", parts);
  add_tagged(scalars, "mixing", mixing);
  add_scalars(step, scalars);
}

void MetricsLog::add_validation(int64_t step, const Evaluation& evaluation) {
  Json row = {{"step", step}, {"held_out_loss", evaluation.loss}, {"held_out_tokens", evaluation.tokens}};
  if (evaluation.bits_per_byte) row["bits_per_byte"] = *evaluation.bits_per_byte;
  for (const DomainLoss& domain : evaluation.domains) row["domain_losses"][domain.name] = domain.loss;
  add_row(step, row);
}

void MetricsLog::add_row(int64_t step, const Json& row) const {
  metrics_.append(to_json_line(row) + "\n");
  add_scalars(step, scalars_of_row(row));
}

void MetricsLog::add_scalars(int64_t step, const TaggedScalars& scalars) const {
  events_.add(step, scalars);
  if (wandb_) wandb_->add(step, scalars);
}

void MetricsLog::sync() const {
  metrics_.sync();
  layers_.sync();
  events_.sync();
}

void for_each_whole_row(const Path& file, const std::function<void(const Json&, const JsonFields&)>& visit) {
  if (!std::filesystem::exists(file)) return;
  std::ifstream lines(file, std::ios::binary);
  int64_t number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    // A power cut may leave zero bytes, which the parser takes for the end of its input.
    if (line.find('\0') != std::string::npos || !Json::accept(line)) continue;
    const std::string origin = concat(file, ":", number);
    const Json row = parse_json(line, origin);
    visit(row, JsonFields(row, origin));
  }
  if (!lines.eof()) fail_to("read", file);
}

Validation Validation::read(const JsonFields& row, double seconds) {
  Validation validation{.step = row.get<int64_t>("step"), .seconds = seconds, .loss = row.get<double>("held_out_loss")};
  if (!row.has("domain_losses")) return validation;
  const JsonFields domains = row.object("domain_losses");
  for (const auto& domain : row.raw("domain_losses").items()) {
    validation.domain_losses.emplace_back(domain.key(), domains.get<double>(domain.key()));
  }
  return validation;
}

std::optional<double> start_loss(const std::vector<Validation>& validations) {
  return !validations.empty() && validations.front().step == 0 ? std::optional(validations.front().loss) : std::nullopt;
}

bool has_turned_upward(const std::vector<Validation>& validations, double margin) {
  return std::ranges::any_of(validations,
                             [&](const Validation& one) { return one.loss + margin < validations.back().loss; });
}

MetricsSummary summarize_metrics(const Path& file, int64_t steps) {
  MetricsSummary summary;
  std::vector<double> speeds;

  for_each_whole_row(file, [&](const Json&, const JsonFields& row) {
    const auto step = row.get<int64_t>("step");
    if (step > steps) return;
    if (row.has("loss")) {
      summary.steps = step;
      summary.loss = row.get<double>("loss");
      summary.seconds += row.get<double>("seconds");
      speeds.push_back(row.get<double>("tokens_per_second"));
    } else if (row.has("held_out_loss")) {
      const Validation& validation = summary.validations.emplace_back(Validation::read(row, summary.seconds));
      if (validation.step == steps) summary.held_out_loss = validation.loss;
    }
  });
  require(!speeds.empty(), file, " holds no step");
  summary.tokens_per_second = median(std::move(speeds));
  return summary;
}

}  // namespace depthroute
