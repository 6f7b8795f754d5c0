#include "study/text_noise.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "study/statistics.h"

namespace depthroute {
namespace {

// Neighbouring rows may come from one document, so they are averaged in stretches first. Nothing for a single row.
std::optional<Variance> variance_of_part(std::span<const WeightedRun> terms, size_t part) {
  constexpr size_t kMostStretches = 32;
  const size_t rows = terms.front().run->held_out_rows[part].losses.size();
  if (rows < 2) return std::nullopt;
  std::vector<double> means(std::min(rows, kMostStretches));
  for (size_t stretch = 0; stretch < means.size(); ++stretch) {
    const size_t begin = stretch * rows / means.size();
    const size_t end = (stretch + 1) * rows / means.size();
    for (size_t row = begin; row < end; ++row) {
      // The weights add up to 0, and from a common level equal losses cancel exactly.
      const double level = terms.front().run->held_out_rows[part].losses[row];
      for (const auto& [run, weight] : terms) means[stretch] += weight * (run->held_out_rows[part].losses[row] - level);
    }
    means[stretch] /= static_cast<double>(end - begin);
  }
  const auto count = static_cast<double>(means.size());
  return Variance{sample_variance(means) / count, count - 1};
}

}  // namespace

bool have_same_rows(std::span<const WeightedRun> terms) {
  const auto count = [](const RowLosses& part) { return part.losses.size(); };
  const std::vector<RowLosses>& first = terms.front().run->held_out_rows;
  return !first.empty() && std::ranges::all_of(terms, [&](const WeightedRun& term) {
    return std::ranges::equal(first, term.run->held_out_rows, {}, count, count);
  });
}

// A part with only one row is taken to be as noisy as the noisiest.
std::optional<Variance> variance_of_text(std::span<const WeightedRun> terms, const Text& text) {
  const RunMeasures& first = *terms.front().run;
  const auto& domains = first.last().domain_losses;
  Variance total;
  std::optional<Variance> of_one_row;
  double lone_squares = 0;
  for (size_t index = 0; index < first.held_out_rows.size(); ++index) {
    const RowLosses& part = first.held_out_rows[index];
    if (text.kind == Text::Kind::domain && part.domain != domains.at(text.domain).first) continue;
    const double share = text.kind == Text::Kind::all      ? part.domain_share
                         : text.kind == Text::Kind::domain ? 1
                                                           : 1 / static_cast<double>(domains.size());
    const double square = std::pow(share * part.share_of_domain, 2);
    const std::optional<Variance> own = variance_of_part(terms, index);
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

}  // namespace depthroute
