#include "train/optimiser.h"

#include <array>
#include <cmath>
#include <numeric>

namespace outerbound {
namespace {

constexpr double kMomentum = 0.9;
constexpr double kSquareMomentum = 0.999;
constexpr double kLeastScale = 1e-8;

// A dead neuron's averages would otherwise decay into slow subnormal numbers.
double flushed(double value) { return std::abs(value) < 1e-100 ? 0 : value; }

// NaN if the gradient is not finite.
double clipping_factor(std::span<const double> gradient, double longest) {
  std::array<double, 8> sums{};
  std::size_t i = 0;
  for (; i + sums.size() <= gradient.size(); i += sums.size()) {
    for (std::size_t k = 0; k < sums.size(); ++k) sums[k] += gradient[i + k] * gradient[i + k];
  }
  for (; i < gradient.size(); ++i) sums[0] += gradient[i] * gradient[i];
  const double length = std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0));
  if (!std::isfinite(length)) return std::nan("");
  return length > longest ? longest / length : 1;
}

}  // namespace

bool adam_step(const Update& update, std::span<const double> gradient, double* parameters, double* mean,
               double* square) {
  const double factor = clipping_factor(gradient, update.longest_gradient);
  if (std::isnan(factor)) return false;
  const auto steps = static_cast<double>(update.steps_taken + 1);
  const double stride = update.rate / (1 - std::pow(kMomentum, steps));
  const double correction = 1 / (1 - std::pow(kSquareMomentum, steps));
  const double kept = 1 - update.rate * update.weight_decay;
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    const double clipped = factor * gradient[i];
    mean[i] = flushed(kMomentum * mean[i] + (1 - kMomentum) * clipped);
    square[i] = flushed(kSquareMomentum * square[i] + (1 - kSquareMomentum) * clipped * clipped);
    parameters[i] =
        kept * parameters[i] - stride * mean[i] / (std::sqrt(correction * square[i]) + kLeastScale);
  }
  return true;
}

bool sgd_step(const Update& update, std::span<const double> gradient, double* parameters, double* velocity) {
  const double factor = clipping_factor(gradient, update.longest_gradient);
  if (std::isnan(factor)) return false;
  const double rate = update.rate;
  const double kept = 1 - rate * update.weight_decay;
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    velocity[i] = flushed(kMomentum * velocity[i] + factor * gradient[i]);
    parameters[i] = kept * parameters[i] - rate * velocity[i];
  }
  return true;
}

}  // namespace outerbound
