// Gathers what the rule needs to know of each row: its differences, the noise that the seeds do not show, and any
// reason to give it no verdict.

#include "study/evidence.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "base/error.h"
#include "run/held_out_losses.h"
#include "run/result.h"
#include "run/work_folder.h"
#include "study/statistics.h"
#include "study/verdict.h"

namespace depthroute {
namespace {

// All of the held-out text, one domain of it, or the plain mean over the domains.
struct Text {
  enum class Kind : std::uint8_t { all, domain, domain_mean };
  Kind kind;
  size_t domain = 0;

  Json& fields_in(Json& row) const {
    return kind == Kind::all ? row : (kind == Kind::domain ? row.at("domains").at(domain) : row.at("domain_mean"));
  }
};

struct RunEvidence {
  Json run;  // a copy, since new fields of its row may move it
  Path folder;
  std::vector<RowLosses> rows;
  bool turned_upward;
};

// The first release wrote no result.json.
std::vector<Validation> validations_of(const Path& run, int64_t steps) {
  if (const std::optional<RunResult> result = RunResult::read(run)) return result->metrics.validations;
  if (!std::filesystem::exists(run / kMetricsFile)) return {};
  return summarize_metrics(run / kMetricsFile, steps).validations;
}

// A row of the table, and its finished runs in the order of the seeds.
struct RowEvidence {
  RowEvidence(Json& own, const Path& study, double margin) : row(&own) {
    for (const Json& run : own.at("runs")) {
      std::optional<RunEvidence>& evidence = runs.emplace_back();
      if (!run.at("diverged_at").is_null()) continue;
      const Path folder = study / run.at("folder").get<std::string>();
      const auto steps = own.at("steps").get<int64_t>();
      evidence = RunEvidence{run, folder, read_held_out_losses(folder, steps),
                             has_turned_upward(validations_of(folder, steps), margin)};
      if (manifest.empty()) manifest = WorkFolder::read_manifest(folder, "run").value_or(manifest);
    }
  }

  bool lost_a_seed() const { return !std::ranges::all_of(runs, &std::optional<RunEvidence>::has_value); }

  bool turned_upward() const {
    return 2 * std::ranges::count_if(runs, [](const auto& run) { return run && run->turned_upward; }) >
           std::ssize(runs);
  }

  double loss(const RunEvidence& run, const Text& text) const {
    if (text.kind == Text::Kind::all) return run.run.at("held_out_loss").get<double>();
    const Json& domains = run.run.at("domain_losses");
    if (text.kind == Text::Kind::domain) return domains.at(domain_name(text)).get<double>();
    return mean_of(std::vector<double>(domains.begin(), domains.end()));
  }

  std::string domain_name(const Text& text) const { return text.fields_in(*row).at("name").get<std::string>(); }

  Json* row;
  std::vector<std::optional<RunEvidence>> runs;
  Json manifest = Json::object();  // of one of them
};

// A row's run and the baseline's of one seed.
using SeedPair = std::pair<const RunEvidence*, const RunEvidence*>;

std::vector<SeedPair> finished_pairs(const RowEvidence& row, const RowEvidence& baseline) {
  std::vector<SeedPair> pairs;
  for (size_t seed = 0; seed < row.runs.size(); ++seed) {
    const std::optional<RunEvidence>& ours = row.runs[seed];
    const std::optional<RunEvidence>& theirs = baseline.runs.at(seed);
    if (ours && theirs) pairs.emplace_back(&*ours, &*theirs);
  }
  return pairs;
}

bool have_same_rows(const SeedPair& pair) {
  const auto count = [](const RowLosses& part) { return part.losses.size(); };
  return !pair.first->rows.empty() && std::ranges::equal(pair.first->rows, pair.second->rows, {}, count, count);
}

// Of the mean difference in one part of the text. Neighbouring rows may come from one document, so they are averaged in
// stretches first. Nothing for a single row.
std::optional<Variance> variance_of_part(std::span<const SeedPair> pairs, size_t part) {
  constexpr size_t kMostStretches = 32;
  const size_t rows = pairs.front().first->rows[part].losses.size();
  if (rows < 2) return std::nullopt;
  std::vector<double> means(std::min(rows, kMostStretches));
  for (size_t stretch = 0; stretch < means.size(); ++stretch) {
    const size_t begin = stretch * rows / means.size();
    const size_t end = (stretch + 1) * rows / means.size();
    for (const auto& [ours, theirs] : pairs) {
      for (size_t row = begin; row < end; ++row)
        means[stretch] += ours->rows[part].losses[row] - theirs->rows[part].losses[row];
    }
    means[stretch] /= static_cast<double>(pairs.size() * (end - begin));
  }
  const auto count = static_cast<double>(means.size());
  return Variance{sample_variance(means) / count, count - 1};
}

// Nothing if no part of that text has more than one row. A part with only one is taken to be as noisy as the noisiest.
std::optional<Variance> variance_of_text(std::span<const SeedPair> pairs, const RowEvidence& row, const Text& text) {
  const std::vector<RowLosses>& parts = pairs.front().first->rows;
  const auto domains = static_cast<double>(row.row->at("domains").size());
  Variance total;
  std::optional<Variance> of_one_row;
  double lone_squares = 0;
  for (size_t index = 0; index < parts.size(); ++index) {
    const RowLosses& part = parts[index];
    if (text.kind == Text::Kind::domain && part.domain != row.domain_name(text)) continue;
    const double share =
        text.kind == Text::Kind::all ? part.domain_share : (text.kind == Text::Kind::domain ? 1 : 1 / domains);
    const double square = std::pow(share * part.share_of_domain, 2);
    const std::optional<Variance> own = variance_of_part(pairs, index);
    if (!own) {
      lone_squares += square;
      continue;
    }
    total = total + Variance{square * own->value, own->degrees};
    const double scaled = own->value * static_cast<double>(part.losses.size());
    if (!of_one_row || scaled > of_one_row->value) of_one_row = Variance{scaled, own->degrees};
  }
  if (!of_one_row) return std::nullopt;
  return total + Variance{lone_squares * of_one_row->value, of_one_row->degrees};
}

// How much the training loss fell for each factor of e in steps, over a run's second half.
std::optional<double> late_slope(const Path& run) {
  std::vector<double> losses;
  for_each_whole_row(run / kMetricsFile, [&](const Json& /*row*/, const JsonFields& fields) {
    if (fields.has("loss")) losses.push_back(fields.get<double>("loss"));
  });
  const int64_t steps = std::ssize(losses);
  if (steps < 2) return std::nullopt;
  const int64_t window = divide_up(steps, 10);
  const auto before = [&](int64_t end) { return mean_of({losses.begin() + end - window, losses.begin() + end}); };
  return std::abs(before(steps / 2) - before(steps)) / std::numbers::ln2;
}

// One measurement decides the steps of all seeds, so its error is none of their noise. What the runs really took shows
// that error, and the loss's slope turns it into nats.
std::optional<double> timing_bias(std::span<const SeedPair> pairs, const RowEvidence& row,
                                  const RowEvidence& baseline) {
  std::vector<double> log_ratios;
  std::vector<double> slopes;
  for (const auto& [ours, theirs] : pairs) {
    log_ratios.push_back(std::log(ours->run.at("seconds").get<double>() / theirs->run.at("seconds").get<double>()));
    if (const std::optional<double> slope = late_slope(theirs->folder)) slopes.push_back(*slope);
  }
  // With the same steps and size, no timing has set the two apart.
  if (row.row->at("steps") == baseline.row->at("steps") && row.row->at("parameters") == baseline.row->at("parameters"))
    return 0;
  if (slopes.empty()) return std::nullopt;
  const Estimate error = estimate_mean(log_ratios);
  return mean_of(slopes) * (std::abs(error.mean) + error.margin.value_or(0));
}

// What decides the rows on which a run is validated. A limit past the end of the text is none.
std::pair<Json, Json> validation_settings(const Json& manifest) {
  const auto value = [&manifest](const char* place) { return manifest.value(Json::json_pointer(place), Json()); };
  const Json limit = value("/settings/eval_tokens");
  const Json size = value("/data/held_out/tokens");
  return {value("/settings/length"), !size.is_null() && limit >= size ? Json(0) : limit};
}

std::string objection_to(const RowEvidence& row, const RowEvidence& baseline, bool is_timed) {
  // Rows with other batches round their steps up differently.
  constexpr double kSameTokens = 1.01;
  if (row.lost_a_seed()) return "a seed diverged";
  if (baseline.lost_a_seed()) return "a seed of the baseline diverged";
  if (validation_settings(row.manifest) != validation_settings(baseline.manifest))
    return "it was validated on other rows than the baseline";
  if (!is_timed && row.row->at("tokens").get<double>() > kSameTokens * baseline.row->at("tokens").get<double>()) {
    return "it trained on more tokens than the baseline";
  }
  if (row.turned_upward()) return "its held-out loss has turned upward";
  if (baseline.turned_upward()) return "the baseline's held-out loss has turned upward";
  return "";
}

void withhold_saving(Json& curve, const std::string& reason) {
  if (!reason.empty() && !curve.at("verdict").is_null()) curve.update({{"verdict", "withheld"}, {"reason", reason}});
}

class PointJudge {
 public:
  // The baseline comes first.
  PointJudge(std::vector<RowEvidence> rows, bool is_timed) : rows_(std::move(rows)) {
    const RowEvidence& baseline = rows_.front();
    for (const RowEvidence& row : std::span(rows_).subspan(1)) {
      Compared compared = {&row, finished_pairs(row, baseline)};
      if (compared.pairs.empty()) continue;
      compared.shared.objection = objection_to(row, baseline, is_timed);
      const std::optional<double> bias = is_timed ? timing_bias(compared.pairs, row, baseline) : 0;
      if (!bias && compared.shared.objection.empty())
        compared.shared.objection = "the baseline has too few logged steps to judge equal time";
      compared.shared.bias = bias.value_or(0);
      compared.counts_text = std::ranges::all_of(compared.pairs, have_same_rows);
      (*row.row)["counts_text"] = compared.counts_text;
      compared_.push_back(std::move(compared));
    }
  }

  void judge_on(const Text& text, int64_t family, double margin) const {
    std::vector<Difference> differences;
    for (const Compared& compared : compared_) {
      Difference& difference = differences.emplace_back(compared.shared);
      const RowEvidence& row = *compared.row;
      for (const auto& [ours, theirs] : compared.pairs)
        difference.by_seed.push_back(row.loss(*ours, text) - row.loss(*theirs, text));
      const std::optional<Variance> of_text =
          compared.counts_text ? variance_of_text(compared.pairs, row, text) : Variance();
      if (!of_text && difference.objection.empty()) difference.objection = "it was validated on a single row of text";
      difference.of_text = of_text.value_or(Variance());
    }
    const std::vector<Verdict> verdicts = judge(differences, family, margin);
    for (size_t index = 0; index < verdicts.size(); ++index) {
      const auto& [mean, half_width, name, reason, seeds_needed] = verdicts[index];
      text.fields_in(*compared_[index].row->row)
          .update({{"interval", half_width ? Json({mean - *half_width, mean + *half_width}) : Json()},
                   {"verdict", name},
                   {"reason", reason.empty() ? Json() : Json(reason)},
                   {"seeds_needed", seeds_needed ? Json(*seeds_needed) : Json()}});
    }
  }

  // A curve is no sounder than its points.
  void withhold_savings(Json& scalings) const {
    const Json& point = rows_.front().row->at("point");
    for (Json& scaling : scalings) {
      Json within = point;
      within.update(scaling.at("point"));
      if (within != point) continue;
      for (const Compared& compared : compared_) {
        for (Json& curve : scaling.at("curves")) {
          if (curve.at("variant") == compared.row->row->at("variant"))
            withhold_saving(curve, compared.shared.objection);
        }
      }
    }
  }

  // A loss that has turned upward was passed on the way down, long before the end.
  void drop_false_savings() const {
    if (std::ranges::none_of(rows_.front().runs, [](const auto& run) { return run && run->turned_upward; })) return;
    const Json nothing = {{"tokens_to_baseline", nullptr}, {"seconds_to_baseline", nullptr}};
    for (const RowEvidence& row : rows_) {
      row.row->update(nothing);
      for (Json& run : row.row->at("runs")) run.update(nothing);
    }
  }

 private:
  struct Compared {
    const RowEvidence* row;
    std::vector<SeedPair> pairs;
    Difference shared = {};  // by all texts
    bool counts_text = false;
  };

  std::vector<RowEvidence> rows_;
  std::vector<Compared> compared_;
};

// `scalings` are those that were fitted to these rows.
void judge_rows(Json& rows, Json& scalings, const Path& study, bool is_timed, double margin) {
  const auto is_baseline = [&rows](const Json& row) { return row.at("variant") == rows.front().at("variant"); };
  const int64_t family = std::ssize(rows) - std::count_if(rows.begin(), rows.end(), is_baseline);
  for (auto first = rows.begin(); first != rows.end();) {
    const size_t domains = first->at("domains").size();
    std::vector<RowEvidence> evidence;
    do {
      evidence.emplace_back(*first++, study, margin);
    } while (first != rows.end() && !is_baseline(*first));
    const PointJudge point(std::move(evidence), is_timed);
    point.judge_on({Text::Kind::all}, family, margin);
    // The table by domain is a family of its own.
    const int64_t by_domain = family * static_cast<int64_t>(domains + 1);
    for (size_t domain = 0; domain < domains; ++domain) point.judge_on({Text::Kind::domain, domain}, by_domain, margin);
    if (domains > 0) point.judge_on({Text::Kind::domain_mean}, by_domain, margin);
    point.withhold_savings(scalings);
    point.drop_false_savings();
  }
}

}  // namespace

void judge_results(Json& results, const Path& study, double margin) {
  const Json& sweep = results.at("sweep");
  const bool is_timed = !results.at("seconds").is_null() || std::count(sweep.begin(), sweep.end(), "seconds") > 0;
  results["margin"] = margin;
  Json none = Json::array();
  Json& scalings = results.at("scaling");
  for (Json& scaling : scalings) {
    for (Json& curve : scaling.at("curves")) {
      if (!curve.contains("reason")) withhold_saving(curve, "an earlier rule judged it; run `compare` again");
    }
  }
  judge_rows(results.at("variants"), results.at("best_rates").empty() ? scalings : none, study, is_timed, margin);
  judge_rows(results.at("best_rates"), scalings, study, is_timed, margin);
}

}  // namespace depthroute
