#include "bounds/region.h"

#include <algorithm>

namespace outerbound {
namespace {

void set_midpoint(Region& region) {
  for (std::size_t i = 0; i < region.centre.size(); ++i)
    region.centre[i] = region.lower[i] / 2 + region.upper[i] / 2;
}

}  // namespace

void Region::set_box(std::span<const double> low, std::span<const double> high) {
  lower.assign(low.begin(), low.end());
  upper.assign(high.begin(), high.end());
  centre.resize(low.size());
  set_midpoint(*this);
  norm = radius = kInfinity;
}

double Region::dual_norm() const {
  if (norm == 1) return kInfinity;
  if (norm == 2) return 2;
  return is_box() ? 1 : std::max(1.0, step_down(norm / step_up(norm - 1)));
}

void Regions::read(std::int64_t sample, Region& region) const {
  const int size = first.size;
  for (std::vector<double>* array : {&region.lower, &region.upper, &region.centre}) array->resize(size);
  double* const lower = region.lower.data();
  double* const upper = region.upper.data();
  region.norm = region.radius = kInfinity;
  if (!are_balls()) {
    first.read(sample, lower);
    second.read(sample, upper);
    set_midpoint(region);
    return;
  }
  first.read(sample, region.centre.data());
  const double* const centre = region.centre.data();
  const double radius = radii[sample];
  constexpr double kWidening = 6 * kUnit<double>;
  for (int i = 0; i < size; ++i) {
    const double reach = radius + kWidening * (std::abs(centre[i]) + radius);
    lower[i] = centre[i] - reach;
    upper[i] = centre[i] + reach;
  }
  for (int i = 0; clip_lower != nullptr && i < size; ++i) {
    lower[i] = std::max(lower[i], clip_lower[i]);
    upper[i] = std::min(upper[i], clip_upper[i]);
  }
  if (norm == kInfinity) return;
  double length = radius;
  for (int i = 0; i < size; ++i) length += std::abs(centre[i]);
  region.norm = norm;
  region.radius = radius + kWidening * length;
}

}  // namespace outerbound
