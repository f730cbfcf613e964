// What all threads and strategies of one search share.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "bounds/slacks.h"
#include "graph/evaluator.h"
#include "search/search.h"

namespace outerbound {

struct Candidate {
  std::vector<double> point;
  int clause = 0;
  double value = kInfinity;  // of the clause's greatest row, in plain floating point
};

// A row's value, and a clause's greatest, given the outputs as y(output). NaN counts as infinity.
template <class Output>
double row_value(const Problem& problem, int row, Output y) {
  double value = 0;
  for (const auto [output, weight] : problem.rows[row]) value += weight * y(output);
  return std::isnan(value) ? kInfinity : value;
}
template <class Output>
double clause_value(const Problem& problem, int clause, Output y) {
  double greatest = -kInfinity;
  for (const int row : problem.clauses[clause]) greatest = std::max(greatest, row_value(problem, row, y));
  return greatest;
}

// The rows of some clauses, each once and in order.
std::vector<int> rows_of(const Problem& problem, std::span<const int> clauses);

class SearchState {
 public:
  SearchState(const Problem& given, const SearchOptions& given_options, Control& given_control);

  // A domain is closed once its bound is above this. It is 0 for a decision, and falls in a minimisation.
  double goal() const { return goal_; }
  bool found() const { return found_; }
  bool over() const { return found_ || deadline.passed(); }

  // Whether a point of that value is worth an offer.
  bool wants(double value) const { return value < least_ || (value <= 0 && !problem.tolerance); }
  // Keeps a point if it is the best so far, and has it replayed if it seems unsafe.
  void offer(Candidate candidate);
  // The witness, or else the best point so far. Not for use while threads are offering.
  const Candidate& best() const { return best_; }

  // Bounds a clause by the LP, where `known` is a bound already, and offers the LP's own minimiser.
  // If it closes the clause, `dual` gets its dual point or ray.
  template <class T>
  double solve_leaf(const Domain<T>& domain, std::span<const Split> splits, int clause, double known,
                    DualPoint* dual = nullptr);

  bool writes_proof() const { return !problem.names.empty(); }
  // Null unless it does.
  std::unique_ptr<DualLog> new_log(bool with_end_planes) const;
  // The dual point of a row that closes a clause, as one of the clause.
  DualPoint closing_dual(const DualLog& log, int clause, int row) const;
  // Counts what is kept for the proof.
  void spend(double bytes);

  const Problem& problem;
  const SearchOptions options;
  Control& control;
  const Deadline deadline;
  std::atomic<std::int64_t> domains = 0;
  // Null for a ball.
  const std::unique_ptr<EndPlanes> end_planes;

 private:
  double value_in_float64(const Candidate& candidate);
  void record(Candidate candidate, bool replays);

  std::mutex lock_;
  std::atomic<double> goal_, least_ = kInfinity;
  std::atomic<bool> found_ = false;
  std::atomic<std::int64_t> proof_bytes_ = 0;
  Candidate best_;
  int refusals_ = 0;
  std::optional<Evaluator<double>> evaluator_;
};

}  // namespace outerbound
