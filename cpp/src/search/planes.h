// What the planes under a clause's rows say about a box. An input matters only where all are low.
#pragma once

#include <span>
#include <vector>

#include "bounds/region.h"

namespace outerbound {

struct Plane {
  std::span<const double> slopes;
  double intercept;
};

struct Clipped {
  double least;  // a lower bound of the plane on the box
  bool shrank;
};

// Shrinks the box, along its free inputs, to where the plane may be at most `level`, if that is anywhere.
Clipped clip(const Plane& plane, double level, std::span<const int> free, Region& box);

// Rows that each fail somewhere may still never fail together, which only a mix of them shows.
class PlaneMixer {
 public:
  // A plane under the greatest of the given ones on the box, whose minimum is about as high as can be.
  // It lasts until the next call.
  Plane mix(std::span<const Plane> planes, std::span<const int> free, const Region& box);
  // Those of the given planes in the last mix, to within rounding.
  std::span<const double> shares() const { return shares_; }

 private:
  std::vector<double> slopes_, shares_;
};

}  // namespace outerbound
