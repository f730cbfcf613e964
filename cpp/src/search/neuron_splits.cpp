#include "search/neuron_splits.h"

namespace outerbound {

template <class T>
NeuronSplits<T>::NeuronSplits(SearchState& search, const Domain<T>& root, std::span<const int> open_clauses,
                              std::span<const double> row_bounds)
    : search_(search), root_(root), frontier_(search.options.bytes / 2) {
  for (const int index : open_clauses) {
    const std::vector<int>& clause = search.problem.clauses[index];
    const int best = std::ranges::max(clause, {}, [&](int row) { return row_bounds[row]; });
    Subdomain<T> node{.objective = index, .bound = row_bounds[best], .priority = -kInfinity};
    for (const int row : clause) node.mix.push_back(0.5 / count_of(clause) + (row == best ? 0.5 : 0));
    if (search.writes_proof()) node.tree = &trees_[index];
    frontier_.push(std::move(node));
  }
  const auto lines =
      search.writes_proof() ? shared_lines(root, root.graph().last(), search.end_planes.get()) : nullptr;
  for (int thread = 0; thread < search.options.threads; ++thread)
    workers_.push_back({{search, root, tuning::kNeuronSplits, 0, lines}, {search, thread}});
}

template <class T>
void NeuronSplits<T>::run(Deadline until) {
  using Nodes = std::vector<Subdomain<T>>;
  frontier_.explore(
      search_, until, workers_.front().brancher.batch(),
      [&](int thread, Nodes& taken, Nodes& opened) { expand(workers_[thread], taken, opened); });
}

template <class T>
void NeuronSplits<T>::expand(Worker& worker, std::span<const Subdomain<T>> taken,
                             std::vector<Subdomain<T>>& opened) {
  const std::span<Subdomain<T>> nodes = worker.brancher.expand(taken);
  const auto is_closed = [&](const Subdomain<T>& node) { return node.bound > search_.goal(); };
  if (!std::ranges::all_of(nodes, is_closed) && worker.blocks++ % tuning::kBlocksPerMinimiserAttack == 0)
    try_minimisers(worker, nodes);
  for (Subdomain<T>& node : nodes) {
    if (is_closed(node)) {
      frontier_.retire(node.bound);
    } else if (!node.halves.empty()) {
      opened.push_back(std::move(node));
    } else {
      std::vector<Split> splits(node.branches.size());
      std::ranges::transform(node.branches, splits.begin(), &Branch<T>::split);
      DualPoint* const dual = node.tree != nullptr ? &node.tree->dual : nullptr;
      frontier_.retire(search_.solve_leaf(root_, splits, node.objective, node.bound, dual));
    }
  }
}

template <class T>
void NeuronSplits<T>::try_minimisers(Worker& worker, std::span<const Subdomain<T>> nodes) {
  const Sweep<T>& sweep = worker.brancher.sweep();
  const typename Sweep<T>::Trace& input = sweep.trace(0);
  worker.falsifier.clear();
  for (int lane = 0; lane < count_of(nodes); ++lane) {
    const std::span<double> x = worker.falsifier.add_start(nodes[lane].objective);
    for (const int i : std::span(input.slot).first(input.count))
      x[i] = input.values[offset(i, sweep.lanes()) + lane];
  }
  worker.falsifier.descend(
      {.steps = tuning::kMinimiserAttackSteps, .rule = StepRule::kAnnealed, .rate = 0.5});
}

template <class T>
std::string NeuronSplits<T>::take_proof() {
  ProofWriter writer(search_.problem.names);
  for (auto& [clause, tree] : trees_) {
    const Leaves leaves = tree.take_leaves(step_up(search_.goal()));
    writer.refute({{{clause, leaves}}});
  }
  writer.end();
  return writer.take();
}

template class NeuronSplits<float>;
template class NeuronSplits<double>;

}  // namespace outerbound
