// Branch and bound: is there an input in the region at which, for some clause, every row is <= 0?
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "base/control.h"
#include "bounds/linear_program.h"

namespace outerbound {

struct Problem {
  const Graph& graph;
  Region region;
  // Their weights are small whole numbers, so that mixing a clause's rows is exact.
  Rows rows;
  std::vector<std::vector<int>> clauses;
  // Replays a point that seems unsafe. Only its word ends the search as satisfiable.
  std::function<bool(std::span<const double>)> accept;
  LpSolver solver;  // without one, a leaf that the sweeps cannot close stays undecided
};

struct SearchLimits {
  double seconds = kInfinity;
  int threads = 1;
  double bytes = 2e9;  // of open domains, beyond which the search goes depth first
};

enum class Verdict : std::uint8_t { kUnsat, kSat, kTimeout, kUnknown };

struct Outcome {
  Verdict verdict = Verdict::kUnknown;
  std::vector<double> witness;
  // A rigorous lower bound of the least, over inputs and clauses, of a clause's greatest row.
  double bound = -kInfinity;
  std::int64_t domains = 0;
};

Outcome search(const Problem& problem, const SearchLimits& limits, Control& control);

}  // namespace outerbound
