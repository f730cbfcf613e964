// The margins of crown-ibp and their gradient, with a sample in each lane, for a network of ReLUs.
//
// A Sweep has a row in each lane and skips what is dead in its one sample. Under fresh weights nothing is
// dead, and nine rows fill no vector. This takes one row at a time instead. It leaves out the rounding terms,
// so it serves the steps of training and nothing that is reported as a bound.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "bounds/interval_batch.h"
#include "train/gradient.h"

namespace outerbound {

template <class T>
class BatchSweep {
 public:
  // The batch must keep its ends.
  BatchSweep(const Graph& graph, const Weights<T>& weights, const IntervalBatch<T>& batch);

  bool suits_graph() const { return suits_graph_; }
  // Draws the lines, once the batch is bounded. Returns whether so many samples keep most lanes live.
  bool relax(int count);
  // Margins and their derivatives are (sample, rival).
  void backward(std::span<const std::int64_t> labels, double* margins);
  void pull(std::span<const double> by_margins, Gradient<T>& gradient);
  // After that, the gradient by the centres and radii of each layer's z, like the batch's extents, or empty.
  std::span<const Buffer<T>> by_intervals() const { return by_intervals_; }

 private:
  using PerLane = std::array<T, kMaxLanes>;

  // Arrays are (slot, lane).
  struct State {
    Buffer<T> slope, intercept;  // of the upper line; the lower one's slope is this one rounded
    Buffer<T> coefficients;      // lambda, for one row after another
    Buffer<T> values;            // x at the minimiser of the row at hand
  };

  bool bends(int k) const { return k > 0 && graph_.layer(k).activation->is_relu(); }
  Live live(int k) const;
  Support support(int k) const;
  std::ptrdiff_t size(int k) const { return offset(support(k).count, batch_.width()); }
  T* coefficients(int k, int row) { return layers_[k].coefficients.data() + row * size(k); }
  Product<T> product(int k, int term, T* outputs, T* inputs) const;
  const BlockKernels<T>& block() const { return kernels_.blocks[batch_.width() / kernels_.vector_lanes - 1]; }
  void cross(int k, T* nu, PerLane& totals) const;
  void concretise(const T* nu, PerLane& totals) const;
  void minimise(const T* nu);
  void follow(int k, const T* lambda, const PerLane& shares);
  void pull_lines(int k);

  const Graph& graph_;
  const Weights<T>& weights_;
  const IntervalBatch<T>& batch_;
  const Kernels<T>& kernels_;
  int rivals_;
  bool suits_graph_;
  std::vector<State> layers_;
  std::vector<Buffer<T>> by_intervals_;
  std::vector<int> counting_;
};

}  // namespace outerbound
