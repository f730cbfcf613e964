// Nothing that a solver returns can raise a checked bound above the true minimum.
#include "bounds/linear_program.h"
#include "networks.h"

namespace {

using namespace outerbound;
using namespace testing;

// A program in integers, built around a point and duals that meet the conditions of optimality.
struct Solved {
  explicit Solved(Random& random) {
    std::vector<double> point(random.integer(1, 12));
    for (double& v : point) {
      v = random.integer(-999, 999);
      const double reduced = cost.emplace_back(random.chance(0.5) ? 0 : random.integer(-9, 9));
      program.add_variable(reduced > 0 ? v : v - random.integer(0, 3),
                           reduced < 0 ? v : v + random.integer(0, 3));
    }
    for (int rows = random.integer(1, 12); rows > 0; --rows) {
      const double y = answer.duals.emplace_back(random.integer(-9, 9));
      double activity = 0;
      for (int column = 0; column < count_of(point); ++column) {
        const double entry = random.integer(-99, 99);
        program.add_entry(column, entry);
        activity += entry * point[column];
        cost[column] += y * entry;
      }
      const double room = random.chance(0.5) ? kInfinity : random.integer(0, 1);
      program.end_row(y > 0 ? activity : activity - room, y < 0 ? activity : activity + room);
    }
    minimum = dot(cost, point);
  }

  LinearProgram program;
  std::vector<double> cost;
  LpAnswer answer;
  Real minimum;
};

TEST(perturbed_duals_give_valid_bounds) {
  Random random(0);
  for (int trial = 0; trial < 3000; ++trial) {
    set_context("trial " + std::to_string(trial));
    Solved lp(random);
    CHECK(checked_minimum(lp.program, lp.cost, lp.answer) > lp.minimum - 1e-3);
    const double size = std::pow(10, random.uniform(-17, trial % 10 == 0 ? 308 : -10));
    for (double& y : lp.answer.duals) y += size * random.uniform(-1, 1);
    if (random.chance(0.05)) lp.answer.duals[0] = random.chance(0.5) ? kInfinity : std::nan("");
    CHECK(checked_minimum(lp.program, lp.cost, lp.answer) <= lp.minimum);
    lp.answer.infeasible = true;
    CHECK(checked_minimum(lp.program, lp.cost, lp.answer) == -kInfinity);
  }
}

TEST(a_ray_of_either_sign_proves_a_program_empty) {
  LinearProgram program;
  for (int column = 0; column < 2; ++column) program.add_entry(program.add_variable(0, 1), 1);
  program.end_row(2.000001, kInfinity);
  const std::vector<double> cost{1, 1};
  for (const double sign : {1.0, -1.0})
    CHECK(checked_minimum(program, cost, {.duals = {sign}, .infeasible = true}) == kInfinity);
  CHECK(checked_minimum(program, cost, {.infeasible = true}) == -kInfinity);
}

}  // namespace
