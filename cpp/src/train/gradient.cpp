#include "train/gradient.h"

namespace outerbound {

std::size_t count_numbers(const Graph& graph) {
  std::size_t count = 0;
  for (int k = 1; k <= graph.last(); ++k) {
    for (const Term& term : graph.layer(k).terms) count += term.map.weights.size();
    count += graph.layer(k).size();
  }
  return count;
}

template <class T>
Gradient<T>::Gradient(const Graph& graph) : graph_(&graph), starts_(graph.last() + 1) {
  constexpr std::size_t kPerLine = kCacheLine / sizeof(T);
  std::size_t end = 0;
  const auto reserve = [&](int k, std::size_t count) {
    starts_[k].push_back(end);
    end += (count / kPerLine + 1) * kPerLine;
  };
  for (int k = 1; k <= graph.last(); ++k) {
    for (const Term& term : graph.layer(k).terms)
      reserve(k, term.map.weights.size() / term.map.height * term.map.pattern<T>().padded_height);
    reserve(k, graph.layer(k).size());
  }
  values.assign(end, 0);
}

template <class T>
std::vector<std::size_t> Gradient<T>::positions() const {
  std::vector<std::size_t> found(count_numbers(*graph_));
  std::size_t first = 0;
  for (int k = 1; k <= graph_->last(); ++k) {
    const Layer& layer = graph_->layer(k);
    for (int t = 0; t < count_of(layer.terms); ++t) {
      const LinearMap& map = layer.terms[t].map;
      const std::size_t stride = map.pattern<T>().padded_height;
      for (std::size_t i = 0; i < map.weights.size(); ++i) {
        const std::size_t row = i / map.width;
        const std::size_t column = row / map.height * map.width + i % map.width;
        found[first + map.given_index(i)] = starts_[k][t] + column * stride + row % map.height;
      }
      first += map.weights.size();
    }
    for (int j = 0; j < layer.size(); ++j) found[first++] = starts_[k].back() + j;
  }
  return found;
}

template class Gradient<float>;
template class Gradient<double>;

}  // namespace outerbound
