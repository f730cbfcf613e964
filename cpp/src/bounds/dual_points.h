// What a proof keeps of a bound of a ReLU network: all that a checker needs to derive it again.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "bounds/slacks.h"

namespace outerbound {

struct Neuron {
  int layer, index;
};

// The lines that all rows of a block start from, at the neurons that are neither dead nor x = z.
struct SharedLines {
  struct Entry {
    Neuron neuron;
    int curved;
    std::uint16_t upper_slope;  // in steps of 1 / kUpperSlopeSteps
    std::uint8_t lower_slope;   // in steps of 1 / kLowerSlopeSteps
    bool has_slack;
  };
  std::vector<Entry> entries;
};

struct DualPoint {
  struct Phase {
    Neuron neuron;
    bool active;
  };
  struct Multiplier {
    Neuron neuron;
    double value;
  };

  double bound = -kInfinity;
  std::shared_ptr<const SharedLines> lines;  // without them every slope is zero, as in an interval step
  std::vector<std::uint8_t> lower_slopes;    // its own, if it has any
  std::vector<Multiplier> multipliers;
  std::vector<double> weights;  // of a clause's rows
  std::vector<Phase> path;      // the splits under which it holds
  bool counts_slack = false;
};

// The leaves of a tree of splits, inactive halves first. Without splits there is one.
using Leaves = std::vector<DualPoint>;

// The best that an engine has found since the log was cleared. A dual point gives no less under narrower
// neuron bounds, so those that it replaces are never needed.
struct DualLog {
  DualLog(const Graph& graph, int row_count, bool with_end_planes);
  void clear();

  std::vector<std::vector<Leaves>> ends;           // by layer; empty where the interval step gave the bound
  std::vector<std::vector<DualPoint>> end_planes;  // likewise, those of EndPlanes
  std::vector<DualPoint> rows;                     // of those that passed their goal
  std::vector<DualPoint> planes;
};

// At the neurons up to layer `top` that a sweep reached, or else at all of them.
template <class T>
std::shared_ptr<const SharedLines> shared_lines(const Domain<T>& domain, int top, const EndPlanes* planes,
                                                const Sweep<T>* sweep = nullptr);

// Gives `dual` the slopes of one lane of the last sweep.
template <class T>
void take_slopes(DualPoint& dual, const std::shared_ptr<const SharedLines>& lines, const Sweep<T>& sweep,
                 int lane, bool counts_slack = false);

}  // namespace outerbound
