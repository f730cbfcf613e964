#include "search/falsifier.h"

#include <algorithm>

namespace outerbound {

Falsifier::Falsifier(Hunt& hunt, int seed)
    : hunt_(hunt),
      evaluator_(hunt.problem.graph, hunt.problem.graph.weights<float>()),
      random_(seed * 7919 + 104729),
      point_(hunt.problem.graph.input_size()) {}

void Falsifier::begin(int points) {
  evaluator_.begin(points);
  lanes_ = evaluator_.lanes();
  clauses_.assign(points, 0);
  best_ = kInfinity;
}

void Falsifier::restart(std::span<const int> clauses, int first, int points, int steps) {
  const Region& region = hunt_.problem.region;
  std::uniform_real_distribution<double> uniform;
  begin(points);
  for (int lane = 0; lane < points; ++lane) {
    aim(lane, clauses[(first + lane) % clauses.size()]);
    // Some starts are pushed out to the faces and corners, where extremes tend to lie.
    const double spread = lane % 3 == 0 ? 3 : 1;
    for (int i = 0; i < count_of(point_); ++i) {
      place(lane, i,
            region.centre[i] + spread * (uniform(random_) - 0.5) * (region.upper[i] - region.lower[i]));
    }
  }
  descend(steps, 0.3 * std::pow(0.1, uniform(random_) * uniform(random_)));
}

// Into the box, and then straight towards the centre until inside the ball.
void Falsifier::project() {
  const Region& region = hunt_.problem.region;
  float* const x = evaluator_.values(0);
  const int lanes = lanes_;
  for (int i = 0; i < count_of(point_); ++i) {
    const auto lower = static_cast<float>(region.lower[i]);
    const auto upper = static_cast<float>(region.upper[i]);
    float* const row = x + offset(i, lanes);
    for (int lane = 0; lane < lanes; ++lane) row[lane] = std::min(std::max(row[lane], lower), upper);
  }
  for (int lane = 0; !region.is_box() && lane < count_of(clauses_); ++lane) {
    double power = 0;
    for (int i = 0; i < count_of(point_); ++i) {
      power += std::pow(std::abs(x[offset(i, lanes) + lane] - region.centre[i]) / region.radius, region.norm);
    }
    const double shrink = std::min(1.0, (1 - 1e-5) / std::pow(power, 1 / region.norm));
    for (int i = 0; i < count_of(point_); ++i) {
      place(lane, i, region.centre[i] + shrink * (x[offset(i, lanes) + lane] - region.centre[i]));
    }
  }
}

// The gradient follows the greatest row, and a little every other row that still fails.
void Falsifier::judge(bool with_gradient) {
  const Problem& problem = hunt_.problem;
  const float* const y = evaluator_.values(problem.graph.last());
  float* const gradient = evaluator_.gradients(problem.graph.last());
  std::fill_n(gradient, offset(problem.graph.output_size(), lanes_), 0.0F);
  for (int lane = 0; lane < count_of(clauses_); ++lane) {
    const auto value_of = [&](int row) {
      double value = 0;
      for (const auto [output, weight] : problem.rows[row])
        value += weight * y[offset(output, lanes_) + lane];
      return std::isnan(value) ? kInfinity : value;
    };
    const std::vector<int>& clause = problem.clauses[clauses_[lane]];
    double greatest = -kInfinity;
    for (const int row : clause) greatest = std::max(greatest, value_of(row));
    best_ = std::min(best_, greatest);
    if (greatest <= 0) {
      for (int i = 0; i < count_of(point_); ++i) point_[i] = evaluator_.values(0)[offset(i, lanes_) + lane];
      hunt_.offer(point_, greatest);
    }
    for (const int row : clause) {
      if (!with_gradient) break;
      const double value = value_of(row);
      const double share = value == greatest ? 1 : std::max(value, 0.0) / std::abs(greatest);
      for (const auto [output, weight] : problem.rows[row]) {
        gradient[offset(output, lanes_) + lane] += static_cast<float>(share * weight);
      }
    }
  }
}

void Falsifier::descend(int steps, double stride) {
  const Region& region = hunt_.problem.region;
  const int lanes = lanes_;
  float* const velocity = scratch(velocity_, offset(count_of(point_), lanes));
  if (steps > 0) std::fill_n(velocity, offset(count_of(point_), lanes), 0.0F);
  for (int step = 0;; ++step) {
    project();
    evaluator_.forward(step < steps);
    judge(step < steps);
    if (step == steps || hunt_.over()) return;
    hunt_.control.check();
    evaluator_.backward();
    const double share = stride * std::pow(0.02, static_cast<double>(step) / steps);
    for (int i = 0; i < count_of(point_); ++i) {
      const auto length = static_cast<float>(share * (region.upper[i] - region.lower[i]));
      float* const x = evaluator_.values(0) + offset(i, lanes);
      const float* const gradient = evaluator_.gradients(0) + offset(i, lanes);
      float* const mean = velocity + offset(i, lanes);
      for (int lane = 0; lane < lanes; ++lane) {
        mean[lane] = 0.5F * mean[lane] + gradient[lane];
        x[lane] -= (mean[lane] > 0 ? length : 0) - (mean[lane] < 0 ? length : 0);
      }
    }
  }
}

}  // namespace outerbound
