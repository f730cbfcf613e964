// What is known about one region: per-neuron bounds and the relaxation that follows from them.
// It is plain data, so a copy is a snapshot, and assigning one to another allocates nothing.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "bounds/region.h"
#include "bounds/rows.h"
#include "graph/graph.h"

namespace outerbound {

// A proof has slopes that are multiples of one over these, so that they are short and exact.
inline constexpr int kLowerSlopeSteps = 1 << 7;
inline constexpr int kUpperSlopeSteps = 1 << 15;

// Rounds a slope in [0, 1]: the sum has no digits left for anything finer.
template <int Steps, class T>
T in_steps(T slope) {
  constexpr T kShift = 1 / (Steps * std::numeric_limits<T>::epsilon());
  return (slope + kShift) - kShift;
}

template <class T>
struct LayerState {
  // By neuron: bounds of z, and what a unit of lambda costs in rounding when a sweep passes through.
  Buffer<T> lower, upper, error;
  // By end: whether a sweep, not the interval step, gave it.
  Buffer<std::uint8_t> swept;

  // A neuron is dead if x = 0 throughout, and curved if no single line describes it.
  int live = 0;
  Buffer<int> rank;                  // by neuron
  Buffer<int> neuron, curved_index;  // by slot, like the next two
  Buffer<Extent<T>> extents;
  Buffer<Lines<T>> lines;
  std::vector<int> curved;          // their neurons
  std::vector<std::uint64_t> bent;  // by slot, a bit: whether the lines are other than x = z
  bool parallel = true;             // all neurons' two lines are

  // By neuron, where the layer's traits ask for them.
  std::vector<Range> ends_of_x;
  // In a layer of products: both sources' extents by neuron, as its last interval step found them, and
  // what follows from those.
  std::array<Buffer<Extent<T>>, 2> factors;
  Buffer<Remainder<T>> remainders;

  bool passes_limit = false;  // its sources may be too large for its noise to hold
  bool undefined = false;     // some neuron's interval leaves its function's domain
  double largest_x = 0;
  double underflow = 0;  // the most that underflow in this layer can change any sweep's bound
  double rounding_share = 0;

  Live live_set() const { return {neuron.data(), rank.data()}; }
  bool is_live(int j) const { return rank[j + 1] > rank[j]; }
};

template <class T>
class Domain {
 public:
  // Without `rigorous` the rounding terms are left out, which suits training alone.
  Domain(const Graph& graph, const Weights<T>& weights, bool rigorous = true);

  // Forgets everything but the region, which the caller fills first.
  void start();
  // Forgets everything, and takes the layers up to `layer` to be dead. The caller bounds and relaxes those
  // that later ones read, on which all sweeps must end.
  void start_after(int layer);
  // Bounds layer k's z from its sources' x, and intersects that with what was known.
  void interval_step(int k);
  // Derives layer k's live neurons and their extents from its bounds, and the lines if given a rule.
  void relax(int k, std::optional<SlopeRule> rule);
  // Intersects one neuron's bounds with [lower, upper]. Call relax() afterwards.
  void restrict(int k, int j, double lower, double upper);
  // Likewise, given a lower bound of one end's row.
  void raise_end(int k, int end, double bound) {
    is_upper(end) ? restrict(k, neuron_of(end), -kInfinity, -bound)
                  : restrict(k, neuron_of(end), bound, kInfinity);
  }

  // A line's rigorous intercept, moved outward by what summing it in a sweep may lose.
  T intercept(const Touch& touch, Side side) const;
  Lines<T> lines(int k, int j, double l, double u, SlopeRule rule) const;
  Range range_of_x(int k, int j) const;

  const Graph& graph() const { return *graph_; }
  const Weights<T>& weights() const { return *weights_; }
  const Kernels<T>& kernels() const { return *kernels_; }
  // Bounds the relative error of the sums that make up a sweep's result.
  double sum_gamma() const { return sum_gamma_; }
  // An estimate of how much of the bounds' looseness is rounding, between 0 and 1.
  double rounding_share() const;

  // Whether bounds hold for the layers up to this one. Narrower ones may yet keep a later layer in its
  // domain.
  bool holds_up_to(int k) const { return k < first_void_; }

  Region region;
  std::vector<LayerState<T>> layers;
  int known_layers = 0;       // those before this one have bounds
  bool overflowed = false;    // a layer may pass its limit or leave its domain, so no bound holds
  bool empty = false;         // the bounds contradict each other, so no input meets the restrictions
  bool short_slopes = false;  // as in a proof

 private:
  double gamma_of(double roundings) const { return rigorous_ ? gamma<T>(roundings) : 0; }
  void linear_step(int k);
  void product_step(int k);
  void end_step(int k);
  void take_maxima(int k);
  double floor_noise(int k) const;
  void forget(int k, int j);
  void check_domain(int k);
  void set_void(bool& flag, bool value);

  const Graph* graph_;
  const Weights<T>* weights_;
  const Kernels<T>* kernels_;
  bool rigorous_;
  int first_void_ = 0;
  double sum_gamma_;
  Buffer<T> sums_;
  Buffer<int> bent_;
};

}  // namespace outerbound
