// Raises a sweep's bound by slack that the upper lines of ReLUs are sure to have.
//
// A sweep shows that row >= bound + sum g_i y_i + sum w_j slack_j. Here y_i in [0, 1] is how far input i lies
// from the minimiser, g_i >= 0 is what that costs, w_j = -nu_j > 0, and slack_j is the upper line less
// relu(z_j). The bound takes both sums to be zero, but they cannot be so together. The slack is the lesser of
// two pieces, which vanish at the ends of z's interval, and the planes under those ends say that z gets there
// only at a certain corner of the box:
//     piece >= least + sum rise_i (1 - y_i),    over the inputs in which that corner is not the minimiser.
// So each g_i is shared out among the pieces to pay for their terms in y_i, and the terms that it has paid
// for count in full. This is a disjunctive cut for every neuron, with multipliers in closed form.
#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "bounds/sweep.h"

namespace outerbound {

// Planes under the ends of curved ReLUs. They hold throughout one box, whatever bounds are found later.
class EndPlanes {
 public:
  struct Plane {
    double least = -kInfinity;  // on the box
    std::vector<SlackEntry> entries;
  };

  // For a proof an end keeps its first plane, and each gain leaves room for a checker's own rounding.
  EndPlanes(const Graph& graph, const Region& box, bool for_proof);
  void clear();

  // From a sweep that kept its input's coefficients. Threads may take different ends at once.
  // Returns whether it took the plane.
  template <class T>
  bool take(int k, int end, const Sweep<T>& sweep, int lane);

  bool serves(int k) const { return !planes_[k].empty(); }
  bool for_proof() const { return for_proof_; }
  // Whether a curved neuron's slack counts, given its upper line's slope.
  bool covers(int k, int j, double slope) const;
  const Plane& plane(int k, int end) const { return planes_[k][end]; }
  // The box's, rounded down.
  template <class T>
  const T* widths() const {
    return std::get<std::vector<T>>(widths_).data();
  }

 private:
  std::vector<std::vector<Plane>> planes_;
  std::tuple<std::vector<float>, std::vector<double>> widths_;
  std::atomic<std::int64_t> entries_ = 0;
  bool for_proof_;
};

// One thread's memory for it.
template <class T>
class SlackBound {
 public:
  // After a sweep that recorded nu and reached the input. More rounds share the inputs out better.
  void compute(const Domain<T>& domain, const EndPlanes& planes, const Sweep<T>& sweep, int top, int rounds);

  // Rigorous, and no less than the sweep's.
  double bound(int lane) const { return bounds_[lane]; }
  // By lane, what a curved neuron has added to it; null if nothing.
  const T* kept(int k, int curved) const {
    return places_[k][curved] < 0 ? nullptr : &kept_[offset(places_[k][curved], lanes_)];
  }

 private:
  std::vector<Slack<T>> slacks_;
  std::vector<std::vector<int>> places_;
  Buffer<T> shares_, demands_, asked_, kept_;
  std::array<double, kMaxLanes> bounds_{};
  int lanes_ = 0;
};

}  // namespace outerbound
