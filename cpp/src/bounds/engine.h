// Bounds one region: the neurons layer by layer, and then any rows on the output.
#pragma once

#include <string_view>
#include <vector>

#include "base/control.h"
#include "bounds/dual_points.h"
#include "bounds/duals.h"
#include "bounds/forward_planes.h"
#include "bounds/plan.h"
#include "bounds/slacks.h"

namespace outerbound {

// The linear methods differ only in where they sweep and with which lines.
struct Method {
  bool sweep_neurons = true;
  bool sweep_outputs = true;
  SlopeRule rule = SlopeRule::kLeastArea;
  int neuron_steps = 0;  // of slope optimisation
  int output_steps = 0;
  bool every_neuron = false;    // not only those whose relaxation depends on it
  bool planes_forward = false;  // whatever they cost; before sweeps they are used where that pays
  bool sweeps_alone = false;    // their results replace the interval step's, even if looser
  bool focused = false;         // only the neurons that focus() chose get sweeps
  int slack_rounds = 0;         // if the engine has `end_planes`, which this also fills
};

inline constexpr Method kIbp{.sweep_neurons = false, .sweep_outputs = false};
inline constexpr Method kCrownIbp{.sweep_neurons = false};
inline constexpr Method kForward{.sweep_neurons = false, .planes_forward = true};
inline constexpr Method kWongKolter{.rule = SlopeRule::kParallel};
inline constexpr Method kCrown{};
inline constexpr Method kAlphaCrown{.neuron_steps = 10, .output_steps = 40};

// By the method's public name.
Method method_named(std::string_view name);

// The best that any call has found for each row, so that methods can follow one another.
struct RowBounds {
  std::vector<double> lower;
  std::vector<double> rounding;  // the most that a sweep's bound gave up to it
  // If `with_planes`: row >= slopes . x + intercept on the region, with slopes as (row, input).
  std::vector<double> slopes, intercepts, plane_lower;

  void reset(int rows, int inputs, bool with_planes);
  bool has_planes() const { return !intercepts.empty(); }
};

struct EngineOptions {
  int threads = 1;  // which share the blocks of rows
  bool rigorous = true;
  // What a budget allows: the width of a block, the memory for optimising slopes, the effort by layer.
  int max_vectors = kMaxLanes;
  bool optimises = true;
  const Plan* plan = nullptr;
  bool filters = true;     // whether forward planes may spare sweeps; training has no gradient through them
  DualLog* log = nullptr;  // for a proof, which has no forward planes either
  EndPlanes* end_planes = nullptr;  // for the one box that the engine will ever have
};

template <class T>
class Engine {
 public:
  Engine(const Graph& graph, const Weights<T>& weights, Control& control, EngineOptions options = {});
  // Memory otherwise grows to what the regions so far have needed.
  void reserve(const Method& method);
  // For an engine that outlives the call which made it.
  void follow(Control& control) { control_ = &control; }

  // Fill domain.region and call domain.start() first. Bounds from earlier calls are kept and tightened.
  void bound_neurons(const Method& method, int first_layer = 1);
  void bound_layer(int k, const Method& method, bool with_planes = false);
  // Raises the bounds of `members`. Slopes are optimised no further once a whole block is above `goal`.
  void bound_rows(const Rows& rows, std::span<const int> members, const Method& method, RowBounds& bounds,
                  double goal = kInfinity);
  // Chooses the curved neurons whose relaxation costs these rows most of what their layer's does.
  void focus(const Rows& rows, std::span<const int> members);

  int max_lanes() const { return options_.max_vectors * domain.kernels().vector_lanes; }
  // Cuts ascending ends of layer k into the blocks that are quickest, and returns their boundaries.
  std::span<const int> blocks_of(int k, std::span<const int> ends);

  Domain<T> domain;
  // After it, remaining sweeps for neurons and optimisation steps are skipped; the bounds stay valid.
  Deadline deadline;
  // Set whenever the budget leaves out, shortens or adds a sweep.
  bool capped = false;
  // Multiply-adds of the neurons' sweeps, under a plan.
  double spent = 0;
  // The part of a sample by which they have advanced the control: half of it for the whole allowance, since
  // the sample may be done again.
  double progress() const { return progress_for(spent); }

 private:
  struct Workspace {
    Sweep<T> sweep;
    Duals<T> duals;
    SlackBound<T> slack;
  };
  // Where a layer's sweeps end, and the multiply-adds of one row's.
  struct Reach {
    int floor = 0;
    double per_row = 0;
  };

  void choose_ends(int k, const Method& method);
  double cost_of_row(int k, int floor) const;
  double cap_of_layer() const;
  double progress_for(double work) const {
    return options_.plan != nullptr ? work / options_.plan->allowance / 2 : 0;
  }
  Reach fit_to_plan(int k);
  void sweep_ends(int k, std::span<const int> all, const SweepOptions<T>& options, int steps, double per_row,
                  int slack_rounds);
  int slack_rounds(const Method& method) const {
    return options_.end_planes != nullptr ? method.slack_rounds : 0;
  }
  void log_end(int k, int end, double bound, const Sweep<T>& sweep, int lane,
               const std::shared_ptr<const SharedLines>& lines, bool counts_slack);
  int affordable_steps(int k, int steps, double per_sweep, double cap);
  bool curved_before(int k) const;
  template <class Report>
  void optimise(Workspace& workspace, const RowBlock& block, SweepOptions<T> first, int steps, Report report);

  Control* control_;
  EngineOptions options_;
  std::vector<Workspace> workspaces_;
  ForwardPlanes<T> forward_;
  std::vector<int> ends_, upper_ends_, boundaries_;
  Buffer<int> candidates_;
  std::vector<std::vector<T>> gaps_;  // by layer and neuron; zero where focus() left it out
  std::vector<T> sorted_gaps_;
};

}  // namespace outerbound
