// The network itself at a block of points, one per lane, and the gradient by the input.
// This is plain floating point, on the kernels of the sweeps.
#pragma once

#include <vector>

#include "graph/graph.h"
#include "kernels/dispatch.h"

namespace outerbound {

// The points in a block of many. Two vectors keep the kernels busy; a large network gets one, for memory's
// sake.
template <class T>
int points_per_block(const Graph& graph) {
  return kernels<T>().vector_lanes * (graph.neuron_count() < 1e5 ? 2 : 1);
}

template <class T>
class Evaluator {
 public:
  Evaluator(const Graph& graph, const Weights<T>& weights);

  int max_points() const { return kernels_.max_vectors * kernels_.vector_lanes; }
  // Starts a block and zeroes its inputs. Arrays are (neuron, lane), with at least `points` lanes.
  void begin(int points);
  int lanes() const { return vectors_ * kernels_.vector_lanes; }

  // A layer's x. Fill layer 0 before forward().
  T* values(int layer) { return layers_[layer].values.data(); }
  void forward(bool keep_derivatives = false);
  T* derivatives(int layer) { return layers_[layer].derivatives.data(); }

  // Fill the last layer with the gradient by the output before backward(), which needs the derivatives.
  // Afterwards a layer holds the gradient by its z, and layer 0, if asked for, that by the input.
  T* gradients(int layer) {
    return scratch(layers_[layer].gradients, offset(graph_.layer(layer).size(), lanes()));
  }
  void backward(bool to_input = true);

 private:
  struct State {
    Buffer<T> values, derivatives, gradients;
    Buffer<int> neuron, rank;  // after a ReLU, those that some point makes positive
  };

  Product<T> product(int layer, int term, T* outputs, T* inputs);
  void add_products(T* to, int at, const T* a, int at_a, const T* b, int at_b) const;
  void sum(int k, int first, int last);
  void multiply(int k);
  void pull_factors(int k);
  Support everything(int layer) const {
    return {graph_.layer(layer).size(), counting_.data(), counting_.data()};
  }

  const Graph& graph_;
  const Weights<T>& weights_;
  const Kernels<T>& kernels_;
  std::vector<State> layers_;
  std::vector<int> counting_;
  int vectors_ = 1;
};

}  // namespace outerbound
