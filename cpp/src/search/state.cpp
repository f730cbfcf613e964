#include "search/state.h"

#include <algorithm>

#include "base/error.h"
#include "search/tuning.h"

namespace outerbound {
namespace {

// The multipliers of the neurons' equations are the lambdas, and the checker finds the best of all others.
// The clause's rows come last in the program.
DualPoint dual_point(const Relaxation& relaxation, const LpAnswer& answer, int rows, double bound) {
  const bool negated = answer.infeasible && !(checked_minimum(relaxation.program, {}, {answer.duals}) > 0);
  const auto value = [&](int row) { return negated ? -answer.duals[row] : answer.duals[row]; };
  DualPoint dual{.bound = bound};
  for (const auto [layer, neuron, row] : relaxation.equations) {
    if (value(row) != 0 && std::isfinite(value(row)))
      dual.multipliers.push_back({{layer, neuron}, value(row)});
  }
  for (int row = count_of(answer.duals) - rows; row < count_of(answer.duals); ++row)
    dual.weights.push_back(std::isfinite(value(row)) ? std::max(-value(row), 0.0) : 0);
  return dual;
}

}  // namespace

std::vector<int> rows_of(const Problem& problem, std::span<const int> clauses) {
  std::vector<int> rows;
  for (const int clause : clauses)
    rows.insert(rows.end(), problem.clauses[clause].begin(), problem.clauses[clause].end());
  std::ranges::sort(rows);
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  return rows;
}

SearchState::SearchState(const Problem& given, const SearchOptions& given_options, Control& given_control)
    : problem(given),
      options(given_options),
      control(given_control),
      deadline(given_options.seconds),
      end_planes(given.region.is_box()
                     ? std::make_unique<EndPlanes>(given.graph, given.region, writes_proof())
                     : nullptr),
      goal_(given.tolerance ? std::numeric_limits<double>::max() : 0) {}

std::unique_ptr<DualLog> SearchState::new_log(bool with_end_planes) const {
  return writes_proof() ? std::make_unique<DualLog>(problem.graph, problem.rows.count(), with_end_planes)
                        : nullptr;
}

DualPoint SearchState::closing_dual(const DualLog& log, int clause, int row) const {
  DualPoint dual = log.rows[row];
  for (const int member : problem.clauses[clause]) dual.weights.push_back(member == row ? 1 : 0);
  return dual;
}

void SearchState::spend(double bytes) {
  require(static_cast<double>(proof_bytes_ += static_cast<std::int64_t>(bytes)) <= options.proof_bytes,
          "the proof would pass the limit on its size");
}

void SearchState::offer(Candidate candidate) {
  const std::lock_guard guard(lock_);
  const bool improves = candidate.value < least_;
  if (improves) least_ = candidate.value;
  if (problem.tolerance) candidate.value = value_in_float64(candidate);
  const bool replays = candidate.value <= 0 && (improves || refusals_ < tuning::kFreeRefusals);
  record(std::move(candidate), replays);
}

void SearchState::record(Candidate candidate, bool replays) {
  if (found_) return;
  if (problem.tolerance) {
    if (std::isfinite(candidate.value)) goal_ = std::min(goal(), candidate.value - *problem.tolerance);
  } else if (replays) {
    found_ = problem.accept(candidate.point);
    ++refusals_;
  }
  if (found_ || candidate.value < best_.value) best_ = std::move(candidate);
}

double SearchState::value_in_float64(const Candidate& candidate) {
  if (!evaluator_) evaluator_.emplace(problem.graph, problem.graph.weights<double>());
  Evaluator<double>& evaluator = *evaluator_;
  evaluator.begin(1);
  for (int i = 0; i < count_of(candidate.point); ++i)
    evaluator.values(0)[offset(i, evaluator.lanes())] = candidate.point[i];
  evaluator.forward();
  const double* const y = evaluator.values(problem.graph.last());
  return clause_value(problem, candidate.clause, [&](int j) { return y[offset(j, evaluator.lanes())]; });
}

// Minimises t subject to row <= t. The check of the answer needs t to have two ends. Points above the
// upper one cannot matter, so leaving them out is sound.
template <class T>
double SearchState::solve_leaf(const Domain<T>& domain, std::span<const Split> splits, int clause,
                               double known, DualPoint* dual) {
  const double target = goal();
  const double reach = 1 + std::abs(target);
  if (!problem.solver || domain.overflowed || over() || !std::isfinite(target + reach)) return known;
  const double floor = problem.tolerance && known > -kInfinity ? known : target - reach;
  const double ceiling = std::max(floor, target + reach);
  Relaxation relaxation = relaxation_of(domain, splits);
  LinearProgram& program = relaxation.program;
  const std::vector<int>& outputs = relaxation.outputs;
  const int t = program.add_variable(floor, ceiling);
  for (const int row : problem.clauses[clause]) {
    for (const auto [output, weight] : problem.rows[row]) {
      if (outputs[output] >= 0) program.add_entry(outputs[output], weight);
    }
    program.add_entry(t, -1);
    program.end_row(-kInfinity, 0);
  }
  std::vector<double> cost(program.lower.size());
  cost[t] = 1;
  const LpAnswer answer = problem.solver(program)(cost, deadline.remaining());
  const double bound = std::min(checked_minimum(program, cost, answer), ceiling);
  if (dual != nullptr && bound > target)
    *dual = dual_point(relaxation, answer, count_of(problem.clauses[clause]), bound);
  // The LP knows only the box around a ball, so its point shows no value that is attained there.
  const bool attains = problem.region.is_box() || !problem.tolerance;
  if (bound <= target && attains && answer.point.size() == cost.size()) {
    Candidate minimiser{{answer.point.begin(), answer.point.begin() + problem.graph.input_size()}, clause};
    const std::lock_guard guard(lock_);
    minimiser.value = value_in_float64(minimiser);
    // It may miss a tie by the solver's tolerance, which the replay's rounding can undo.
    record(std::move(minimiser), true);
  }
  return bound > floor ? std::max(bound, known) : known;
}

template double SearchState::solve_leaf(const Domain<float>&, std::span<const Split>, int, double,
                                        DualPoint*);
template double SearchState::solve_leaf(const Domain<double>&, std::span<const Split>, int, double,
                                        DualPoint*);

}  // namespace outerbound
