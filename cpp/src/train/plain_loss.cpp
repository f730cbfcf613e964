#include "train/plain_loss.h"

#include <algorithm>
#include <numeric>

namespace outerbound {

template <class T>
PlainLoss<T>::PlainLoss(const Graph& graph, const Weights<T>& weights)
    : graph_(graph), evaluator_(graph, weights) {
  int widest = 0;
  for (int k = 0; k <= graph.last(); ++k) widest = std::max(widest, graph.layer(k).size());
  counting_.resize(widest + 1);
  std::iota(counting_.begin(), counting_.end(), 0);
}

template <class T>
void PlainLoss<T>::evaluate(const Samples& points, std::int64_t first, std::span<const std::int64_t> labels,
                            double* loss, bool* correct) {
  points_ = count_of(labels);
  evaluator_.begin(points_);
  const int lanes = evaluator_.lanes();
  const int classes = graph_.output_size();
  for (int lane = 0; lane < points_; ++lane) points.read(first + lane, evaluator_.values(0) + lane, lanes);
  evaluator_.forward(true);
  std::fill_n(evaluator_.gradients(graph_.last()), offset(classes, lanes), T{0});
  for (int lane = 0; lane < points_; ++lane) {
    const auto y = [&](std::int64_t j) -> double {
      return evaluator_.values(graph_.last())[j * lanes + lane];
    };
    int best = 0;
    for (int j = 1; j < classes; ++j) best = y(j) > y(best) ? j : best;
    double total = 0;
    for (int j = 0; j < classes; ++j) total += std::exp(y(j) - y(best));
    loss[lane] = std::log(total) + y(best) - y(labels[lane]);
    correct[lane] = best == labels[lane];
    for (int j = 0; j < classes; ++j) {
      const double by_output = std::exp(y(j) - y(best)) / total - (j == labels[lane] ? 1 : 0);
      if (std::abs(by_output) > kLeastShare)
        evaluator_.gradients(graph_.last())[offset(j, lanes) + lane] = static_cast<T>(by_output);
    }
  }
}

template <class T>
void PlainLoss<T>::add_gradient(double share, Gradient<T>& gradient) {
  const int lanes = evaluator_.lanes();
  for (T& by_output : std::span(evaluator_.gradients(graph_.last()), offset(graph_.output_size(), lanes)))
    by_output *= static_cast<T>(share);
  evaluator_.backward(false);
  const int* const all = counting_.data();
  for (int k = 1; k <= graph_.last(); ++k) {
    const Layer& layer = graph_.layer(k);
    const Support rows{layer.size(), all, all};
    const T* const by_z = evaluator_.gradients(k);
    gradient.add_to_bias(k, rows, lanes, points_, by_z);
    for (int t = 0; !layer.factors && t < count_of(layer.terms); ++t)
      gradient.postpone(k, t, rows, lanes, by_z, {all, all}, evaluator_.values(layer.terms[t].source));
  }
}

template class PlainLoss<float>;
template class PlainLoss<double>;

}  // namespace outerbound
