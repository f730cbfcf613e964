#include "search/neuron_splits.h"

namespace outerbound {

template <class T>
NeuronSplits<T>::NeuronSplits(Hunt& hunt, const Domain<T>& root, std::span<const int> open_clauses,
                              std::span<const double> row_bounds)
    : hunt_(hunt), root_(root), frontier_(hunt.limits.bytes / 2) {
  for (const int index : open_clauses) {
    const std::vector<int>& clause = hunt.problem.clauses[index];
    const int best = std::ranges::max(clause, {}, [&](int row) { return row_bounds[row]; });
    CutNode<T> node{.objective = index, .bound = row_bounds[best], .priority = -kInfinity};
    for (const int row : clause) node.mix.push_back(0.5 / count_of(clause) + (row == best ? 0.5 : 0));
    frontier_.push(std::move(node));
  }
  for (int thread = 0; thread < hunt.limits.threads; ++thread)
    workers_.push_back({{hunt, root}, {hunt, thread}});
}

template <class T>
void NeuronSplits<T>::run(Deadline until) {
  using Nodes = std::vector<CutNode<T>>;
  frontier_.explore(
      hunt_, until, workers_.front().brancher.batch(), [&](int thread, Nodes& taken, Nodes& opened) {
        const std::span<CutNode<T>> nodes = workers_[thread].brancher.expand(taken);
        if (std::ranges::all_of(nodes, [](const CutNode<T>& node) { return node.bound > kGoal; })) return;
        try_minimisers(workers_[thread], nodes);
        for (CutNode<T>& node : nodes) {
          if (node.bound > kGoal) continue;
          if (!node.halves.empty()) {
            opened.push_back(std::move(node));
            continue;
          }
          std::vector<Cut> cuts(node.branches.size());
          std::ranges::transform(node.branches, cuts.begin(), &Branch<T>::cut);
          const double bound = hunt_.over() ? node.bound : hunt_.solve_leaf(root_, cuts, node.objective);
          if (bound <= kGoal) frontier_.abandon(std::max(bound, node.bound));
        }
      });
}

// The weakest domains' minimisers are good places for an attack to start, which gets a small share of the
// time.
template <class T>
void NeuronSplits<T>::try_minimisers(Worker& worker, std::span<const CutNode<T>> nodes) {
  if (worker.blocks++ % 32 != 0) return;
  const Sweep<T>& sweep = worker.brancher.sweep();
  const typename Sweep<T>::Trace& input = sweep.trace(0);
  const std::vector<double>& centre = hunt_.problem.region.centre;
  worker.falsifier.begin(count_of(nodes));
  for (int lane = 0; lane < count_of(nodes); ++lane) {
    worker.falsifier.aim(lane, nodes[lane].objective);
    for (int i = 0; i < count_of(centre); ++i) worker.falsifier.place(lane, i, centre[i]);
    for (const int i : std::span(input.slot).first(input.count)) {
      worker.falsifier.place(lane, i, input.values[offset(i, sweep.lanes()) + lane]);
    }
  }
  worker.falsifier.descend(20, 0.25);
}

namespace {

// The best bound of one end that best-first branching reaches in the time.
template <class T>
double branch_on_end(Hunt& hunt, Brancher<T>& brancher, int end, double known, Deadline until) {
  Frontier<CutNode<T>> frontier;
  frontier.push({.objective = end, .bound = known});
  std::vector<CutNode<T>> taken;
  double closed = kInfinity;
  while (!frontier.empty() && !until.passed() && !hunt.over()) {
    taken.clear();
    frontier.pop(brancher.batch(), taken);
    for (CutNode<T>& node : brancher.expand(taken)) {
      if (node.halves.empty()) {
        closed = std::min(closed, node.bound);
      } else {
        frontier.push(std::move(node));
      }
    }
  }
  return frontier.empty() ? closed : std::min(closed, frontier.bound());
}

}  // namespace

template <class T>
void tighten_by_branching(Hunt& hunt, Engine<T>& engine, double seconds) {
  Domain<T>& domain = engine.domain;
  const int last = domain.graph().last();
  const int threads = hunt.limits.threads;
  const Deadline end_of_all(seconds);
  bool curved_before = false;
  for (int k = 1; k <= last && !hunt.over(); ++k) {
    engine.bound_layer(k, kAlphaCrown);
    const LayerState<T>& state = domain.layers[k];
    const int count = count_of(state.curved);
    if (!std::exchange(curved_before, curved_before || count > 0) || count == 0) continue;
    int later = 0;
    for (int after = k + 1; after <= last; ++after) later += count_of(domain.layers[after].curved);
    // Later layers get less than their share: they will have fewer curved neurons by then.
    const double per_end = end_of_all.remaining() * threads / (2 * (count + tune("LATER", 0.4) * later));
    std::vector<Brancher<T>> branchers;
    for (int thread = 0; thread < threads; ++thread) branchers.emplace_back(hunt, domain, k);
    parallel_for(count, threads, hunt.control, [&](std::int64_t index, int thread) {
      const int j = state.curved[index];
      // The end nearer to zero comes first, since passing zero makes the other one pointless.
      const bool upper_first = state.upper[j] < -state.lower[j];
      for (const bool upper : {upper_first, !upper_first}) {
        if (end_of_all.passed() ||
            domain.graph().layer(k).activation->is_straight(j, state.lower[j], state.upper[j]))
          return;
        const double bound = branch_on_end(hunt, branchers[thread], upper ? upper_end(j) : lower_end(j),
                                           upper ? -state.upper[j] : state.lower[j], Deadline(per_end));
        upper ? domain.restrict(k, j, -kInfinity, -bound) : domain.restrict(k, j, bound, kInfinity);
      }
    });
    domain.relax(k, SlopeRule::kLeastArea);
  }
}

template class NeuronSplits<float>;
template class NeuronSplits<double>;
template void tighten_by_branching(Hunt&, Engine<float>&, double);
template void tighten_by_branching(Hunt&, Engine<double>&, double);

}  // namespace outerbound
