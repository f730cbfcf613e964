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

  // For the points from `first` on, one per label, which must fit one block.
  void evaluate(const Samples& points, std::int64_t first, std::span<const std::int64_t> labels, double* loss,
                bool* correct);
  // Adds `share` times the gradient of each of the last values. Collect it before the next evaluation.
  void add_gradient(double share, Gradient<T>& gradient);

 private:
  const Graph& graph_;
  Evaluator<T> evaluator_;
  std::vector<int> counting_;
  int points_ = 0;
};

}  // namespace outerbound
