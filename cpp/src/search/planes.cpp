#include "search/planes.h"

#include <algorithm>

#include "graph/activation.h"

namespace outerbound {
namespace {

constexpr int kRounds = 3;

// The minimum over the box of (1 - share) a + share b, in plain floating point.
double least_of_blend(const Plane& a, const Plane& b, double share, const Region& box) {
  double least = (1 - share) * a.intercept + share * b.intercept;
  for (int i = 0; i < count_of(a.slopes); ++i) {
    const double slope = (1 - share) * a.slopes[i] + share * b.slopes[i];
    least += slope * (slope > 0 ? box.lower[i] : box.upper[i]);
  }
  return least;
}

// That minimum is concave in the share, and bends only where a slope changes sign.
double best_share(const Plane& a, const Plane& b, std::span<const int> free, const Region& box) {
  double best = 0;
  double highest = least_of_blend(a, b, 0, box);
  const auto consider = [&](double share) {
    const double least = least_of_blend(a, b, share, box);
    if (!(least > highest)) return;
    highest = least;
    best = share;
  };
  consider(1);
  for (const int i : free) {
    if (a.slopes[i] * b.slopes[i] < 0) consider(a.slopes[i] / (a.slopes[i] - b.slopes[i]));
  }
  return best;
}

}  // namespace

Clipped clip(const Plane& plane, double level, std::span<const int> free, Region& box) {
  const auto [slopes, intercept] = plane;
  double least = intercept;
  double size = std::abs(intercept);
  for (int i = 0; i < count_of(slopes); ++i) {
    const double term = slopes[i] * (slopes[i] > 0 ? box.lower[i] : box.upper[i]);
    least += term;
    size += std::abs(term);
  }
  least = below<double>(step_down(least - (gamma<double>(count_of(slopes) + 8.0) * size + kTiny<double>)));
  const double room = step_up(level - least);
  bool shrank = false;
  if (least > level || !std::isfinite(room)) return {least, shrank};
  for (const int i : free) {
    const double reach = step_up(room / std::abs(slopes[i]));
    const Range before{box.lower[i], box.upper[i]};
    if (slopes[i] > 0) box.upper[i] = std::min(before.upper, above<double>(step_up(before.lower + reach)));
    if (slopes[i] < 0) box.lower[i] = std::max(before.lower, below<double>(step_down(before.upper - reach)));
    shrank |= box.lower[i] > before.lower || box.upper[i] < before.upper;
  }
  return {least, shrank};
}

Plane PlaneMixer::mix(std::span<const Plane> planes, std::span<const int> free, const Region& box) {
  slopes_.assign(planes.front().slopes.begin(), planes.front().slopes.end());
  Plane mixed{slopes_, planes.front().intercept};
  shares_.assign(planes.size(), 0);
  shares_.front() = 1;
  for (int round = 0; round < kRounds; ++round) {
    bool moved = false;
    for (const Plane& plane : planes) {
      // A multiple of 2^-30, so that the two shares sum to exactly 1.
      const double share = std::round(best_share(mixed, plane, free, box) * 0x1p30) * 0x1p-30;
      if (share == 0) continue;
      moved = true;
      for (double& old : shares_) old *= 1 - share;
      shares_[&plane - planes.data()] += share;
      double size = std::abs(mixed.intercept) + std::abs(plane.intercept);
      double underflow = kTiny<double>;
      for (int i = 0; i < count_of(slopes_); ++i) {
        const double magnitude = std::max(-box.lower[i], box.upper[i]);
        size += (std::abs(slopes_[i]) + std::abs(plane.slopes[i])) * magnitude;
        underflow += kTiny<double> * magnitude;
        slopes_[i] = (1 - share) * slopes_[i] + share * plane.slopes[i];
      }
      const double blend = (1 - share) * mixed.intercept + share * plane.intercept;
      mixed.intercept = below<double>(blend - (gamma<double>(8) * size + underflow));
    }
    if (!moved) break;
  }
  return mixed;
}

}  // namespace outerbound
