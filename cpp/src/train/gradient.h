// A sum of gradients by a graph's weights and biases, in the kernels' layout.
//
// A block of samples does not add up its gradient by a matrix. It postpones that product until the sums are
// collected, when each thread takes some columns. So no thread needs a copy of the whole.
#pragma once

#include <span>
#include <vector>

#include "base/control.h"
#include "graph/graph.h"

namespace outerbound {

// A smaller share of the softmax changes no sum, and its products would be slow subnormal numbers.
inline constexpr double kLeastShare = 1e-18;

// `share` times the derivatives of the worst cross-entropy by the margins.
void pull_cross_entropy(std::span<const double> margins, double share, std::span<double> by_margins);

template <class T>
class Gradient {
 public:
  explicit Gradient(const Graph& graph);

  T* of_term(int layer, int term) { return open(parts_[layer][term]); }
  T* of_bias(int layer) { return open(parts_[layer].back()); }
  // Null if nothing was added.
  const T* find_term(int layer, int term) const {
    const Part& part = parts_[layer][term];
    return part.is_open ? part.values.data() : nullptr;
  }

  // The lanes of `by_z` are samples, and its idle ones zero. The arrays must last until they are collected.
  // With `signs`, the transposed weights, it is a block of centres and radii.
  void postpone(int layer, int term, Support rows, int lanes, const T* by_z, Live live, const T* inputs,
                const T* signs = nullptr);
  // Adds the first lanes of `by_z`.
  void add_to_bias(int layer, Support rows, int lanes, int samples, const T* by_z);

  // Adds the others in their order, and clears them.
  void collect(std::span<Gradient* const> others, int threads, Control& control);
  void clear();

 private:
  struct Part {
    int columns, stride;
    bool is_open = false;  // else it is zero, whatever the values are
    Buffer<T> values;
    std::vector<OuterProduct<T>> postponed;

    // The kernels write whole vectors.
    std::size_t size() const { return offset(columns, stride) + kCacheLine; }
  };
  // Columns [first, last) of a part.
  struct Share {
    int layer, part, first, last;
    bool was_open;
  };

  T* open(Part& part);
  void add(std::span<Gradient* const> others, const Share& share);

  const Graph& graph_;
  const GradientKernels<T>& kernels_;
  std::vector<std::vector<Part>> parts_;  // by layer: each term, and then the bias
};

}  // namespace outerbound
