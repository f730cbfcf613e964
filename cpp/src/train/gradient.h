// A sum of gradients by all of a graph's numbers, in one array and in the kernels' layout.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace outerbound {

// A smaller share of the softmax changes no sum, and its products would be slow subnormal numbers.
inline constexpr double kLeastShare = 1e-18;

// A graph's numbers are counted layer by layer: each term's weights as given, and then the bias.
std::size_t count_numbers(const Graph& graph);

template <class T>
class Gradient {
 public:
  explicit Gradient(const Graph& graph);

  T* of_term(int layer, int term) { return &values[starts_[layer][term]]; }
  T* of_bias(int layer) { return &values[starts_[layer].back()]; }

  // For each of the graph's numbers, where its gradient is in `values`.
  std::vector<std::size_t> positions() const;

  Buffer<T> values;

 private:
  const Graph* graph_;
  std::vector<std::vector<std::size_t>> starts_;
};

}  // namespace outerbound
