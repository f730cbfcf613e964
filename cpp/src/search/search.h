// Branch and bound on a problem's value: the least, over inputs and clauses, of a clause's greatest row.
// The search either decides whether that is at most 0, or brackets it to a tolerance.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "base/control.h"
#include "bounds/linear_program.h"
#include "search/proof.h"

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
  // If given, the search minimises until its bound is this near to a value attained, and replays nothing.
  std::optional<double> tolerance;
  // If given, the search writes a proof. That needs a decision over a box, and no activation but ReLU.
  NeuronNames names;
};

struct SearchOptions {
  double seconds = kInfinity;
  int threads = 1;
  double bytes = 2e9;  // of open domains, beyond which the search goes depth first
  // Whether to go on looking for a witness once it is clear that no proof can come.
  bool persist = true;
  // Whether a proof is so likely that no attack should come before the first splits.
  bool expects_proof = false;
  // Loses one half of every split. The tests of soundness use it to show that they would notice.
  bool drop_branches = false;
  double proof_bytes = kInfinity;  // a proof that outgrows this is an error
};

enum class Verdict : std::uint8_t {
  kUnsat,  // the bound passed its goal
  kSat,
  kTimeout,
  kTie,  // the value is too near to the goal for rounding to tell them apart
  kUnknown
};

struct SearchResult {
  Verdict verdict = Verdict::kUnknown;
  std::vector<double> point;  // the witness, or else the best point tried; empty if there was none
  double bound = -kInfinity;  // a rigorous lower bound of the value
  std::int64_t domains = 0;
  std::string proof;  // its steps, after kUnsat
};

SearchResult branch_and_bound(const Problem& problem, const SearchOptions& options, Control& control);

}  // namespace outerbound
