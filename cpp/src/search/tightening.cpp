#include "search/tightening.h"

#include "search/brancher.h"
#include "search/frontier.h"

namespace outerbound {
namespace {

template <class T>
struct EndSearch {
  int end = 0;
  Frontier<Subdomain<T>> open;
  SplitTree tree;
};

// The ends of a few neurons share each block, so that its lanes are full while each goes best first.
template <class T>
void tighten_together(SearchState& state, Brancher<T>& brancher, Domain<T>& domain, int k,
                      std::span<const int> neurons, Deadline until, DualLog* log) {
  const LayerState<T>& layer = domain.layers[k];
  const Activation& f = *domain.graph().layer(k).activation;
  std::vector<EndSearch<T>> searches(2 * neurons.size());
  for (int i = 0; i < count_of(searches); ++i) {
    const int j = neurons[neuron_of(i)];
    searches[i].end = is_upper(i) ? upper_end(j) : lower_end(j);
    searches[i].open.push({.objective = searches[i].end,
                           .bound = is_upper(i) ? -layer.upper[j] : layer.lower[j],
                           .tree = log != nullptr ? &searches[i].tree : nullptr});
  }
  const auto record = [&](EndSearch<T>& search) {
    const int j = neuron_of(search.end);
    if (log != nullptr &&
        below<T>(search.open.bound()) > (is_upper(search.end) ? -layer.upper[j] : layer.lower[j])) {
      Leaves& lemma = log->ends[k][search.end];
      lemma = search.tree.take_leaves(search.open.bound());
      for (const DualPoint& leaf : lemma) state.spend(bytes_of(leaf));
    }
    domain.raise_end(k, search.end, search.open.bound());
  };
  const auto is_active = [&](const EndSearch<T>& search) {
    const int j = neuron_of(search.end);
    return !search.open.empty() && !f.is_straight(j, layer.lower[j], layer.upper[j]);
  };
  std::vector<Subdomain<T>> taken;
  while (!until.passed() && !state.over()) {
    const auto active = static_cast<int>(std::ranges::count_if(searches, is_active));
    if (active == 0) break;
    taken.clear();
    for (EndSearch<T>& search : searches) {
      if (is_active(search)) search.open.pop(brancher.batch() / active, taken);
    }
    for (Subdomain<T>& node : brancher.expand(taken)) {
      EndSearch<T>& search = *std::ranges::find(searches, node.objective, &EndSearch<T>::end);
      if (node.halves.empty()) {
        search.open.retire(node.bound);
      } else {
        search.open.push(std::move(node));
      }
    }
    for (EndSearch<T>& search : searches) {
      if (search.open.empty()) record(search);
    }
  }
  std::ranges::for_each(searches, record);
}

}  // namespace

template <class T>
void tighten_by_branching(SearchState& state, Engine<T>& engine, double seconds, DualLog* log) {
  Domain<T>& domain = engine.domain;
  const int last = domain.graph().last();
  const int threads = state.options.threads;
  const Deadline end_of_all(seconds);
  bool curved_before = false;
  for (int k = 1; k <= last && !state.over(); ++k) {
    engine.bound_layer(k, tuning::kRoot);
    const std::span<const int> curved = domain.layers[k].curved;
    const int count = count_of(curved);
    if (!std::exchange(curved_before, curved_before || count > 0) || count == 0) continue;
    double share = count;
    for (int later = k + 1; later <= last; ++later)
      share += tuning::kLaterLayerWeight * count_of(domain.layers[later].curved);
    const double per_neuron = end_of_all.remaining() * threads / share;
    std::vector<Brancher<T>> branchers;
    branchers.reserve(threads);
    const auto lines = log != nullptr ? shared_lines(domain, k - 1, state.end_planes.get()) : nullptr;
    while (count_of(branchers) < threads)
      branchers.emplace_back(state, domain, tuning::kTightening, k, lines);
    const int group = std::min(branchers.front().batch() / 2, (count + threads - 1) / threads);
    parallel_for((count + group - 1) / group, threads, state.control, [&](std::int64_t index, int thread) {
      const std::span<const int> neurons =
          curved.subspan(index * group, std::min<int>(group, count - index * group));
      const Deadline until(std::min(per_neuron * count_of(neurons), end_of_all.remaining()));
      tighten_together(state, branchers[thread], domain, k, neurons, until, log);
    });
    domain.relax(k, SlopeRule::kLeastArea);
  }
}

template void tighten_by_branching(SearchState&, Engine<float>&, double, DualLog*);
template void tighten_by_branching(SearchState&, Engine<double>&, double, DualLog*);

}  // namespace outerbound
