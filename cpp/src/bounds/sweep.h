// The two sweeps over a block of rows, and one thread's memory for them.
//
// Backward, from nu = the row and d = 0, layer by layer:
//     lambda = slope * nu        d += lambda . bias + nu . intercept        nu_source += W^T lambda
// with the lower line where nu > 0 and the upper one elsewhere. The bound is d plus the minimum of
// nu . x over the region, less the rounding term.
//
// The adjoint sweep runs the same lines forward from that minimiser. With its z and x, the bound's
// derivative is lambda x^T by W, lambda by the bias, nu z by a slope and nu by an intercept.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "bounds/domain.h"
#include "bounds/rows.h"

namespace outerbound {

template <class T>
struct SweepOptions {
  // Take the minimum over the first intervals that lie behind an activation, instead of relaxing it.
  bool stop_at_activations = false;
  // Likewise over the intervals of this layer and those before it.
  int floor = 0;
  // Nothing but the bounds will be read.
  bool bounds_only = false;
  // Bound each row's negative too, which needs parallel lines throughout, and `bounds_only`.
  bool mirrored = false;
  // Keep what the adjoint sweep needs.
  bool record = false;
  // By layer, if rows have lines of their own. It implies `record`.
  const LaneLines<T>* lane_lines = nullptr;
};

template <class T>
class Sweep {
 public:
  // Arrays are (slot, lane), or (curved index, lane) for `nu` and `z`, and hold values on the support.
  struct Trace {
    Buffer<T> coefficients;  // lambda; nu where the sweep ended
    Buffer<T> values;        // x, after the adjoint sweep
    Buffer<T> nu, z;
    std::vector<std::uint64_t> reached;
    Buffer<int> neuron, slot, bent_neuron, bent_slot;
    int count = 0, bent_count = 0;
    bool ended = false;

    // At the input, it is in no order.
    Support support() const { return {count, neuron.data(), slot.data()}; }
    // Its part with lines other than x = z.
    Support bent() const { return {bent_count, bent_neuron.data(), bent_slot.data()}; }
  };

  explicit Sweep(const Graph& graph);
  // Takes now all the memory that blocks of so many lanes can need.
  void reserve(int lanes, bool with_adjoint);

  // The domain, and anything the options point to, must last as long as the results are read.
  void backward(const Domain<T>& domain, const RowBlock& block, const SweepOptions<T>& options = {});
  void adjoint();

  int lanes() const { return lanes_; }
  const LaneLines<T>* lane_lines() const { return options_.lane_lines; }
  const BlockKernels<T>& kernels() const { return *kernels_; }
  // In the layer of a block of ends, the slots merely count its neurons, and there are no values.
  const Trace& trace(int layer) const { return traces_[layer]; }

  // A layer of products, with its factors' values or coefficients.
  Products<T> products(int k, Buffer<T> Trace::*block = &Trace::values);

  // Rigorous, and minus infinity after NaN or overflow.
  double bound(int lane, bool mirrored = false) const { return bounds_[mirrored][lane]; }
  double rounding(int lane) const { return lines_.errors[lane]; }
  // Fills `slopes` and returns c such that row >= slopes . x + c throughout the region.
  double plane(int lane, std::span<double> slopes) const;

 private:
  using PerLane = std::array<double, kMaxLanes>;

  void wipe();
  void reserve(int k, int slots);
  void seed_rows(const RowBlock& block);
  void seed_ends(const RowBlock& block);
  void collect_support(int k);
  Crossing<T> crossing(int k);
  Product<T> product(int k, int term, T* outputs, T* inputs);
  void cross(int k);
  void concretise(int k, bool wipes, BoxTotals& totals);
  void scatter(int k, std::span<const int> ends = {});
  void reach_input(int k, int term);
  bool keeps_input() const { return !options_.bounds_only || !domain_->region.is_box(); }
  void finish();
  double offset_of(int lane, bool mirrored) const;
  double settle(double value, int lane) const;
  void measure_on_ball(PerLane& centres, PerLane& radii);
  void minimise_over_ball(int lane);

  const Domain<T>* domain_ = nullptr;
  const BlockKernels<T>* kernels_ = nullptr;
  SweepOptions<T> options_;
  std::vector<Trace> traces_;
  int lanes_ = 0, rows_ = 0, start_ = 0, top_ = 0;
  LineTotals lines_{};
  BoxTotals hidden_{}, input_{};  // where the sweep ended
  std::array<PerLane, 2> bounds_{};
  PerLane dual_length_{};
  std::array<bool, kMaxLanes> ball_won_{};
  // The scratch of InputStep.
  Buffer<int> begins_, listed_;
  std::vector<std::uint8_t> is_listed_;
  std::vector<Run> readers_;
};

}  // namespace outerbound
