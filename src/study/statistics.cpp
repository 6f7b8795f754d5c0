#include "study/statistics.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace depthroute {
namespace {

// The mass between -t and t, where t = sqrt(degrees) · tan(angle). For whole degrees of freedom it is a finite series
// in the angle's cosine.
double central_mass(double angle, int64_t degrees) {
  const bool is_odd = degrees % 2 == 1;
  const double cosine = std::cos(angle);
  double term = is_odd ? cosine : 1;
  double series = 0;
  for (int64_t power = degrees % 2; power <= degrees - 2; power += 2) {
    series += term;
    term *= cosine * cosine * static_cast<double>(power + 1) / static_cast<double>(power + 2);
  }
  const double mass = std::sin(angle) * series;
  return is_odd ? (angle + mass) * 2 / std::numbers::pi : mass;
}

constexpr double kLeastExponent = 1e-5;
constexpr double kMostExponent = 4;
constexpr int kExponentGrid = 200;
constexpr size_t kPointsForFloor = 4;

// With the exponent given, the rest is a straight line.
PowerLaw fit_at_exponent(const std::vector<double>& xs, const std::vector<double>& losses, double exponent) {
  std::vector<double> powers(xs.size());
  std::ranges::transform(xs, powers.begin(), [exponent](double x) { return std::pow(x, -exponent); });
  const auto line_through = [&](double power, double loss) {
    double products = 0;
    double squares = 0;
    for (size_t index = 0; index < xs.size(); ++index) {
      products += (powers[index] - power) * (losses[index] - loss);
      squares += (powers[index] - power) * (powers[index] - power);
    }
    const double slope = std::max(0.0, products / squares);
    return PowerLaw{loss - (slope * power), slope, exponent};
  };
  if (xs.size() >= kPointsForFloor) {
    const PowerLaw free = line_through(estimate_mean(powers).mean, estimate_mean(losses).mean);
    if (free.floor >= 0) return free;
  }
  return line_through(0, 0);
}

}  // namespace

double student_t_critical(double confidence, int64_t degrees_of_freedom) {
  double low = 0;
  double high = std::numbers::pi / 2;
  for (int halving = 0; halving < 60; ++halving) {
    const double middle = std::midpoint(low, high);
    (central_mass(middle, degrees_of_freedom) < confidence ? low : high) = middle;
  }
  return std::sqrt(static_cast<double>(degrees_of_freedom)) * std::tan(low);
}

std::string Estimate::verdict() const {
  if (!margin) return "one seed";
  if (std::abs(mean) <= *margin) return "within noise";
  return mean < 0 ? "better" : "worse";
}

Estimate estimate_mean(const std::vector<double>& samples) {
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  if (samples.size() < 2) return {.mean = mean, .margin = std::nullopt};
  double squares = 0;
  for (const double sample : samples) squares += (sample - mean) * (sample - mean);
  const double standard_error = std::sqrt(squares / (count - 1) / count);
  return {.mean = mean, .margin = student_t_critical(0.95, std::ssize(samples) - 1) * standard_error};
}

double PowerLaw::loss_at(double x) const { return floor + (coefficient * std::pow(x, -exponent)); }

std::optional<double> PowerLaw::log_x_at(double loss) const {
  if (loss <= floor) return std::nullopt;
  return std::log(coefficient / (loss - floor)) / exponent;
}

std::optional<PowerLaw> fit_power_law(const std::vector<double>& xs, const std::vector<double>& losses) {
  const auto exponent_at = [](double place) {
    return kLeastExponent * std::pow(kMostExponent / kLeastExponent, place / kExponentGrid);
  };
  const auto error_at = [&](double place) {
    const PowerLaw law = fit_at_exponent(xs, losses, exponent_at(place));
    double error = 0;
    for (size_t index = 0; index < xs.size(); ++index) error += std::pow(law.loss_at(xs[index]) - losses[index], 2);
    return error;
  };
  // The error may have several dips, so a grid finds the deepest before a golden-section search narrows it.
  int best = 0;
  for (int place = 1; place <= kExponentGrid; ++place) {
    if (error_at(place) < error_at(best)) best = place;
  }
  if (best == 0) return std::nullopt;
  double low = best - 1;
  double high = std::min(best + 1, kExponentGrid);
  while (high - low > 1e-9) {
    const double inner = (high - low) / std::numbers::phi;
    if (error_at(high - inner) < error_at(low + inner)) {
      high = low + inner;
    } else {
      low = high - inner;
    }
  }
  const PowerLaw law = fit_at_exponent(xs, losses, exponent_at(low));
  return law.coefficient > 0 ? std::optional(law) : std::nullopt;
}

}  // namespace depthroute
