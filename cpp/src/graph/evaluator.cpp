#include "graph/evaluator.h"

#include <algorithm>
#include <numeric>

namespace outerbound {

template <class T>
Evaluator<T>::Evaluator(const Graph& graph, const Weights<T>& weights)
    : graph_(graph), weights_(weights), kernels_(kernels<T>()), layers_(graph.last() + 1) {
  int widest = 0;
  for (int k = 0; k <= graph.last(); ++k) {
    widest = std::max(widest, graph.layer(k).size());
  }
  counting_.resize(widest + 1);
  std::iota(counting_.begin(), counting_.end(), 0);
}

template <class T>
void Evaluator<T>::begin(int points) {
  vectors_ = (points + kernels_.vector_lanes - 1) / kernels_.vector_lanes;
  for (int k = 0; k <= graph_.last(); ++k)
    scratch(layers_[k].values, offset(graph_.layer(k).size(), lanes()));
  std::fill_n(values(0), offset(graph_.input_size(), lanes()), T{0});
}

template <class T>
Product<T> Evaluator<T>::product(int layer, int term, T* outputs, T* inputs) {
  const Term& own = graph_.layer(layer).terms[term];
  return {.pattern = own.map.pattern<T>(),
          .weights = weights_.layers[layer].terms[term].rows.data(),
          .rows = everything(layer),
          .outputs = outputs,
          .live = {counting_.data(), counting_.data()},
          .inputs = inputs};
}

template <class T>
void Evaluator<T>::forward(bool keep_derivatives) {
  const BlockKernels<T>& block = kernels_.blocks[vectors_ - 1];
  for (int k = 1; k <= graph_.last(); ++k) {
    const Layer& layer = graph_.layer(k);
    block.fill(everything(k), weights_.layers[k].bias.data(), values(k));
    for (int t = 0; t < count_of(layer.terms); ++t)
      block.gather(product(k, t, values(k), values(layer.terms[t].source)));
    if (layer.activation->is_identity()) continue;
    T* derivatives =
        keep_derivatives ? scratch(layers_[k].derivatives, offset(layer.size(), lanes())) : nullptr;
    layer.activation->apply(layer.size(), lanes(), values(k), derivatives);
  }
}

template <class T>
void Evaluator<T>::backward(bool to_input) {
  for (int k = to_input ? 0 : 1; k < graph_.last(); ++k) {
    std::fill_n(gradients(k), offset(graph_.layer(k).size(), lanes()), T{0});
  }
  for (int k = graph_.last(); k > 0; --k) {
    const Layer& layer = graph_.layer(k);
    T* gradient = gradients(k);
    if (!layer.activation->is_identity()) {
      const T* derivatives = layers_[k].derivatives.data();
      const std::ptrdiff_t count = offset(layer.size(), lanes());
      for (std::ptrdiff_t i = 0; i < count; ++i) gradient[i] *= derivatives[i];
    }
    for (int t = 0; t < count_of(layer.terms); ++t) {
      const int source = layer.terms[t].source;
      if (source > 0 || to_input)
        kernels_.blocks[vectors_ - 1].scatter(product(k, t, gradient, gradients(source)));
    }
  }
}

template class Evaluator<float>;
template class Evaluator<double>;

}  // namespace outerbound
