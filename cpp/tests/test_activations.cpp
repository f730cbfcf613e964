// Every activation's range and lines enclose it, without slack.
#include "networks.h"

namespace {

using namespace outerbound;
using namespace testing;

double random_end(Random& random) {
  if (random.chance(0.05)) return 0;
  const double scale = random.chance(0.3) ? std::pow(10, random.uniform(-40, 30)) : 4;
  return random.uniform(-1, 1) * scale;
}

void check_line(Random& random, const TwinActivation& twin, double slope, Range z, Side side) {
  const Touch touch = twin.activation->touch(0, slope, z.lower, z.upper, side);
  CHECK(z.lower <= touch.at && touch.at <= z.upper);
  const auto gap = [&](Real at) {
    return (side == Side::kLower ? 1 : -1) * (std::fma(-slope, at, twin.exact(0, at)) - touch.intercept);
  };
  const double near = touch.at + random.uniform(-1e-7, 1e-7);
  for (const double at : {z.lower, z.upper, 0.0, touch.at, near, random.uniform(z.lower, z.upper)})
    CHECK(gap(std::clamp(at, z.lower, z.upper)) >= 0);
  // The line is not merely far away.
  CHECK(gap(touch.at) <= 1e-6 * (1 + std::abs(slope)) * (1 + std::max(-z.lower, z.upper)));
}

TEST(ranges_and_lines_enclose_every_activation) {
  Random random(0);
  for (const std::string& name : kActivations) {
    for (int trial = 0; trial < 3000; ++trial) {
      set_context(name + ", trial " + std::to_string(trial));
      const TwinActivation twin = random_activation(random, name, 1);
      const Activation& f = *twin.activation;
      double l = random_end(random);
      double u = random.chance(0.1) ? l + std::abs(l) * 1e-15 * random.integer(0, 3) : random_end(random);
      if (l > u) std::swap(l, u);
      const Range range = f.range(0, l, u);
      for (const double z : {l, u, 0.0, random.uniform(l, u)}) {
        const Real x = twin.exact(0, std::clamp(z, l, u));
        CHECK(range.lower <= x && x <= range.upper);
      }
      for (const Side side : {Side::kLower, Side::kUpper}) {
        for (const SlopeRule rule : {SlopeRule::kLeastArea, SlopeRule::kParallel})
          check_line(random, twin, f.slope(0, l, u, side, rule).value, {l, u}, side);
        check_line(random, twin, random.uniform(0, 1), {l, u}, side);
        check_line(random, twin, random.uniform(-3, 3), {l, u}, side);
      }
    }
  }
}

}  // namespace
