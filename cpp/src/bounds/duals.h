// Each row's own lines at the curved neurons (alpha), and its multipliers for cuts (beta).
// Any values give a valid bound, so they are improved in plain floating point by gradient ascent.
#pragma once

#include <vector>

#include "bounds/sweep.h"

namespace outerbound {

// A branch of the search: one curved neuron's z lies in [lower, upper], of which `side` is the new end.
struct Cut {
  int layer, curved;
  double lower, upper;
  Side side;
};

template <class T>
class Duals {
 public:
  explicit Duals(const Graph& graph) : layers_(graph.last() + 1), views_(graph.last() + 1) {}

  // Gives every lane the domain's lines at the curved neurons that the sweep reached.
  void reset(const Domain<T>& domain, const Sweep<T>& sweep, int top, bool with_cuts = false);
  // Restricts one lane to a branch. `scale` is the size of the multiplier's steps.
  void impose(int lane, const Cut& cut, T multiplier, T scale);
  // Moves the duals along the gradient that the sweep and its adjoint left.
  void ascend(const Sweep<T>& sweep, double rate);

  const LaneLines<T>* lines() const { return views_.data(); }
  const LaneLines<T>& of_layer(int k) const { return views_[k]; }

 private:
  struct Memory {
    Buffer<T> pool;
    T *mean, *peak, *multiplier_mean, *multiplier_peak, *scale, *touch_lower, *touch_upper;
  };

  void allot(int k, bool with_cuts);
  void ascend_lines(int k, const Ascent<T>& step);

  const Domain<T>* domain_ = nullptr;
  std::vector<Memory> layers_;
  std::vector<LaneLines<T>> views_;
  int lanes_ = 0, top_ = 0, steps_ = 0;
};

}  // namespace outerbound
