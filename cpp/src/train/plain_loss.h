// The cross-entropy at a block of points, and its gradient.
#pragma once

#include <span>
#include <vector>

#include "bounds/region.h"
#include "graph/evaluator.h"
#include "train/gradient.h"

namespace outerbound {

template <class T>
class PlainLoss {
 public:
  PlainLoss(const Graph& graph, const Weights<T>& weights);

  int max_points() const { return evaluator_.max_points(); }
  // For the points from `first` on, one per label.
  void evaluate(const Samples& points, std::int64_t first, std::span<const std::int64_t> labels, double* loss,
                bool* correct);
  // Adds `share` times the gradient of each of the last values.
  void add_gradient(double share, Gradient<T>& gradient);

 private:
  const Graph& graph_;
  const Kernels<T>& kernels_;
  Evaluator<T> evaluator_;
  std::vector<int> counting_;
  int points_ = 0;
};

}  // namespace outerbound
