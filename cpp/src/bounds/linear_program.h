// The relaxation as a linear program. The core links no solver: one comes in through a callback, and
// whatever it returns is only a hint from which checked_minimum() derives a bound.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "bounds/duals.h"

namespace outerbound {

// row_lower <= A v <= row_upper and lower <= v <= upper, with A in compressed rows.
struct LinearProgram {
  std::vector<double> lower, upper;
  std::vector<double> row_lower, row_upper;
  std::vector<int> starts{0}, columns;
  std::vector<double> values;

  int add_variable(double low, double high);
  void add_entry(int column, double value);
  void end_row(double low, double high);
};

struct LpAnswer {
  std::vector<double> duals;  // by row: a dual point, or a ray if `infeasible`; empty after a failure
  std::vector<double> point;  // by variable, if there is one
  bool infeasible = false;
};

// Minimises one cost after another over the same program, each for at most so many seconds.
using LpSession = std::function<LpAnswer(std::span<const double> cost, double seconds)>;
using LpSolver = std::function<LpSession(const LinearProgram&)>;

// A rigorous lower bound of cost . v over the program, from any answer at all: infinity if its ray
// proves the program empty, and minus infinity if it is of no use.
double checked_minimum(const LinearProgram& program, std::span<const double> cost, const LpAnswer& answer);

// Holds every run of the network on the domain's box that meets the splits. The inputs are its first
// variables, and `outputs` gives each output's variable, or -1 if it is always zero.
struct Relaxation {
  LinearProgram program;
  std::vector<int> outputs;

  struct Curved {
    int layer, index;  // among the layer's curved neurons
    int z, x;          // its variables
  };
  std::vector<Curved> curved;

  // The row that defines a live neuron's z, in the layers that have an activation.
  struct Equation {
    int layer, neuron, row;
  };
  std::vector<Equation> equations;
};

// Later splits of a neuron replace earlier ones.
template <class T>
Relaxation relaxation_of(const Domain<T>& domain, std::span<const Split> splits = {});

}  // namespace outerbound
