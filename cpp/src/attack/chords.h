// Slopes for an attack on a network that was trained by intervals.
//
// Such a network puts its kinks within reach of the region, so a ReLU's derivative at one point says little
// about a step across the box. The slope of its chord between the interval's ends says more.
#pragma once

#include <span>

#include "attack/feasible.h"
#include "bounds/interval_batch.h"
#include "graph/evaluator.h"

namespace outerbound {

class Chords {
 public:
  Chords(const Graph& graph, const Weights<float>& weights)
      : graph_(graph), intervals_(graph, weights, true) {}

  // A box for each lane of the evaluator.
  void bound(std::span<const Feasible* const> boxes, Control& control);
  // Moves the derivatives of the leading ReLUs towards the chords' slopes, each lane by its share of the way.
  void blend(std::span<const float> shares, Evaluator<float>& evaluator) const;

 private:
  const Graph& graph_;
  IntervalBatch<float> intervals_;
  std::vector<double> lower_, upper_;
};

}  // namespace outerbound
