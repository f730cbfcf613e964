#include "graph/evaluator.h"

#include <algorithm>
#include <numeric>

#include "base/helpers.h"
#include "graph/slices.h"

namespace outerbound {

template <class T>
Evaluator<T>::Evaluator(const Graph& graph, const Weights<T>& weights)
    : graph_(graph), weights_(weights), kernels_(kernels<T>()), layers_(graph.last() + 1) {
  int widest = 0;
  for (int k = 0; k <= graph.last(); ++k) {
    widest = std::max(widest, graph.layer(k).size());
    if (!graph.layer(k).activation->is_relu()) continue;
    for (Buffer<int>* list : {&layers_[k].neuron, &layers_[k].rank})
      list->assign(padded(graph.layer(k).size()), 0);
  }
  counting_.resize(padded(widest));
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
void Evaluator<T>::add_products(T* to, int at, const T* a, int at_a, const T* b, int at_b) const {
  const int count = lanes();
  to += offset(at, count);
  a += offset(at_a, count);
  b += offset(at_b, count);
  for (int lane = 0; lane < count; ++lane) to[lane] += a[lane] * b[lane];
}

template <class T>
void Evaluator<T>::multiply(int k) {
  const Layer& layer = graph_.layer(k);
  const auto& [length, left, right] = layer.factors.value();
  const T* const x = values(layer.terms[0].source);
  const T* const y = values(layer.terms[1].source);
  for (int pair = 0; pair < count_of(left); ++pair)
    add_products(values(k), pair / length, x, left[pair], y, right[pair]);
}

template <class T>
void Evaluator<T>::pull_factors(int k) {
  const Layer& layer = graph_.layer(k);
  const auto& [length, left, right] = layer.factors.value();
  const int x = layer.terms[0].source;
  const int y = layer.terms[1].source;
  T* const by_x = gradients(x);
  T* const by_y = gradients(y);
  const T* const by_z = gradients(k);
  for (int pair = 0; pair < count_of(left); ++pair) {
    add_products(by_x, left[pair], by_z, pair / length, values(y), right[pair]);
    add_products(by_y, right[pair], by_z, pair / length, values(x), left[pair]);
  }
}

// The z of neurons [first, last).
template <class T>
void Evaluator<T>::sum(int k, int first, int last) {
  const BlockKernels<T>& block = kernels_.blocks[vectors_ - 1];
  const Layer& layer = graph_.layer(k);
  const Support rows{last - first, &counting_[first], &counting_[first]};
  block.fill(rows, weights_.layers[k].bias.data(), values(k));
  if (layer.factors) return multiply(k);
  for (int t = 0; t < count_of(layer.terms); ++t) {
    const State& source = layers_[layer.terms[t].source];
    Product<T> p = product(k, t, values(k), values(layer.terms[t].source));
    p.rows = rows;
    if (!source.rank.empty()) p.live = {source.neuron.data(), source.rank.data(), true};
    gather_in_slices(block.gather, p);
  }
}

template <class T>
void Evaluator<T>::forward(bool keep_derivatives) {
  for (int k = 1; k <= graph_.last(); ++k) {
    const Layer& layer = graph_.layer(k);
    State& state = layers_[k];
    const bool bends = !layer.activation->is_identity();
    T* const derivatives =
        keep_derivatives && bends ? scratch(state.derivatives, offset(layer.size(), lanes())) : nullptr;
    const int at_once = threads_at_hand() > 1 ? layer.size() : layer.neurons_at_once();
    for (int first = 0; first < layer.size(); first += at_once) {
      const int last = std::min(layer.size(), first + at_once);
      sum(k, first, last);
      if (!state.rank.empty())
        kernels_.blocks[vectors_ - 1].rectify(first, last, values(k), derivatives, state.neuron.data(),
                                              state.rank.data());
    }
    if (bends && state.rank.empty()) layer.activation->apply(layer.size(), lanes(), values(k), derivatives);
  }
}

template <class T>
void Evaluator<T>::backward(bool to_input) {
  for (int k = to_input || graph_.traits(0).is_factor ? 0 : 1; k < graph_.last(); ++k) {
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
    if (layer.factors) pull_factors(k);
    for (int t = 0; !layer.factors && t < count_of(layer.terms); ++t) {
      const int source = layer.terms[t].source;
      if (source > 0 || to_input)
        scatter_in_slices(kernels_.blocks[vectors_ - 1].scatter, product(k, t, gradient, gradients(source)),
                          graph_.layer(source).size());
    }
  }
}

template class Evaluator<float>;
template class Evaluator<double>;

}  // namespace outerbound
