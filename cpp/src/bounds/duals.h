// Each row's own lines at the curved neurons and tilts of products (alpha), and its multipliers for splits
// (beta). Any values give a valid bound, so they are improved in plain floating point by gradient ascent.
#pragma once

#include <vector>

#include "bounds/sweep.h"

namespace outerbound {

// A branch of the search: one curved neuron's z lies in [lower, upper], or beyond an open end by less than
// one float.
struct Split {
  int layer, curved;
  double lower, upper;
};

// One row's share of LaneLines at one neuron.
template <class T>
struct LaneEntry {
  Lines<T> lines;
  T multiplier, split_lower, split_upper, stride;
};

template <class T>
class Duals {
 public:
  explicit Duals(const Graph& graph) : layers_(graph.last() + 1), views_(graph.last() + 1) {}
  // Takes now all the memory that blocks of so many lanes can need without splits.
  void reserve(const Graph& graph, int lanes);

  // Gives every lane the domain's lines at the curved neurons up to layer `top`: those that a sweep
  // reached, or else all of them, and then with room for splits.
  void reset(const Domain<T>& domain, int top, const Sweep<T>& sweep);
  void reset(const Domain<T>& domain, int top, int lanes);

  // The lines and ends for a split, with no multiplier yet.
  LaneEntry<T> entry_for(const Split& split) const;
  LaneEntry<T> get(int lane, int layer, int curved) const;
  void set(int lane, int layer, int curved, const LaneEntry<T>& entry);
  // A lane's slopes, for a later block to start from. Split neurons get valid lines, but not their own.
  void save(int lane, std::vector<T>& slopes) const;
  void load(int lane, std::span<const T> slopes);

  // Moves the duals along the gradient that the sweep and its adjoint left.
  void ascend(Sweep<T>& sweep, double rate);

  const LaneLines<T>* lines() const { return views_.data(); }

 private:
  struct Memory {
    Buffer<T> pool;
    T *mean, *peak, *multiplier_mean, *multiplier_peak;
    // By neuron, unless its lines pivot: both polygons, and the interval that they were drawn for.
    std::vector<Polygon<T>> polygons;
    std::vector<Range> drawn_for;
  };

  void allot_polygons(const Graph& graph, int k);
  void allot(int k, bool with_splits);
  void share_lines(int k, int slot);
  void shorten_slopes(int k, Support support);
  void turn_line(int k, int curved, int lane, Side side, T slope);

  const Domain<T>* domain_ = nullptr;
  std::vector<Memory> layers_;
  std::vector<LaneLines<T>> views_;
  int lanes_ = 0, top_ = 0, steps_ = 0;
};

}  // namespace outerbound
