// Which ends of a layer's neurons are worth a sweep.
#include <algorithm>
#include <iterator>
#include <numeric>

#include "bounds/engine.h"

namespace outerbound {
namespace {

// The share of a layer's gaps that is not worth optimising.
constexpr double kIgnoredGap = 0.05;

// Whether the bounds so far leave a neuron's x no room. A smooth function is not worth asking.
template <class T>
bool is_constant(const Domain<T>& domain, int k, int j) {
  const Shortcuts& f = domain.graph().layer(k).activation->shortcuts;
  if (f.identity.lower > f.identity.upper && !f.jumps) return false;
  const Range x = domain.range_of_x(k, j);
  return x.lower >= x.upper;
}

// Marks the neurons of layer k that enter a product in which neither factor is constant.
template <class T>
void mark_loose_factors(const Domain<T>& domain, int k, std::vector<int>& loose) {
  const Graph& graph = domain.graph();
  loose.assign(graph.layer(k).size(), 0);
  for (int reader = k + 1; reader <= graph.last(); ++reader) {
    const Layer& layer = graph.layer(reader);
    if (!layer.factors || (layer.terms[0].source != k && layer.terms[1].source != k)) continue;
    const std::array sources{layer.terms[0].source, layer.terms[1].source};
    for (int pair = 0; pair < count_of(layer.factors->left); ++pair) {
      const std::array neurons{layer.factors->left[pair], layer.factors->right[pair]};
      if (is_constant(domain, sources[0], neurons[0]) || is_constant(domain, sources[1], neurons[1]))
        continue;
      for (int side = 0; side < 2; ++side) {
        if (sources[side] == k) loose[neurons[side]] = 1;
      }
    }
  }
}

}  // namespace

// Only a factor, or a neuron that the interval step leaves curved, is worth a sweep. An interval step knows
// nothing of a ball, though, so there the first activation's neurons all get one, whatever the method.
template <class T>
void Engine<T>::choose_ends(int k, const Method& method) {
  const Layer& layer = domain.graph().layer(k);
  const Traits& traits = domain.graph().traits(k);
  const Activation& f = *layer.activation;
  const LayerState<T>& state = domain.layers[k];
  const bool box = domain.region.is_box();
  const bool first_of_ball = !box && traits.affine_in_input;
  ends_.clear();
  if (box && traits.exact_on_boxes && !(slack_rounds(method) > 0 && options_.end_planes->serves(k))) return;
  if (!method.sweep_neurons && !first_of_ball) return;
  const bool anchor = method.sweep_neurons && options_.plan != nullptr && options_.plan->layers[k].anchor;
  capped |= anchor;
  if (f.is_identity() && !method.every_neuron && !anchor && !traits.is_factor) return;
  const Range identity = f.shortcuts.identity;
  const bool every = method.every_neuron;
  const bool every_live = first_of_ball || anchor || traits.is_factor;
  // Once every layer has bounds, they show which products have become linear.
  const bool spares =
      traits.is_factor && !every && !first_of_ball && !anchor && domain.known_layers > domain.graph().last();
  std::vector<int>& loose = upper_ends_;
  if (spares) mark_loose_factors(domain, k, loose);
  int* const candidates = scratch(candidates_, padded(layer.size()));
  Selection<T> open{
      .count = layer.size(), .lower = state.lower.data(), .upper = state.upper.data(), .neuron = candidates};
  if (!every && f.shortcuts.zero_up_to > -kInfinity) open.above = below<T>(f.shortcuts.zero_up_to);
  if (!every && !every_live) {
    open.least = static_cast<T>(identity.lower);
    open.most = static_cast<T>(identity.upper);
  }
  const int count = domain.kernels().select(open);
  for (const int j : std::span(candidates, count)) {
    if (!every && !every_live && !f.shortcuts.clamps && f.is_straight(j, state.lower[j], state.upper[j]))
      continue;
    if (spares && loose[j] == 0 && f.is_straight(j, state.lower[j], state.upper[j])) continue;
    if (method.focused && !traits.is_factor && gaps_[k][j] == 0) continue;
    ends_.push_back(lower_end(j));
    ends_.push_back(upper_end(j));
  }
}

// A row loses up to |nu| times the gap between a neuron's lines. Layers are not compared with one another,
// since an early one matters mostly through the bounds of the later ones.
template <class T>
void Engine<T>::focus(const Rows& rows, std::span<const int> members) {
  const Graph& graph = domain.graph();
  gaps_.resize(graph.last() + 1);
  for (int k = 1; k <= graph.last(); ++k) gaps_[k].assign(graph.layer(k).size(), 0);
  Sweep<T>& sweep = workspaces_.front().sweep;
  for (int first = 0; first < count_of(members); first += max_lanes()) {
    const int count = std::min(max_lanes(), count_of(members) - first);
    sweep.backward(domain, {graph.last(), members.subspan(first, count), &rows}, {.record = true});
    for (int k = 1; k <= graph.last(); ++k) {
      const LayerState<T>& state = domain.layers[k];
      const Support bent = sweep.trace(k).bent();
      for (const int slot : std::span(bent.slot, bent.count)) {
        if (state.curved_index[slot] < 0) continue;
        const int j = state.neuron[slot];
        const Lines<T> lines = state.lines[slot];
        const double z = graph.layer(k).activation->split_point(j, state.lower[j], state.upper[j]);
        const auto gap = static_cast<T>((lines.upper_slope - lines.lower_slope) * z + lines.upper_intercept -
                                        lines.lower_intercept);
        for (const T nu :
             std::span(&sweep.trace(k).nu[offset(state.curved_index[slot], sweep.lanes())], count))
          gaps_[k][j] = std::max(gaps_[k][j], std::abs(nu) * gap);
      }
    }
  }
  for (std::vector<T>& gaps : gaps_) {
    sorted_gaps_.clear();
    std::ranges::copy_if(gaps, std::back_inserter(sorted_gaps_), [](T gap) { return gap > 0; });
    std::ranges::sort(sorted_gaps_);
    double ignored = kIgnoredGap * std::reduce(sorted_gaps_.begin(), sorted_gaps_.end(), 0.0);
    const auto least = std::ranges::find_if(sorted_gaps_, [&](T gap) { return (ignored -= gap) < 0; });
    if (least != sorted_gaps_.end())
      std::ranges::replace_if(
          gaps, [&](T gap) { return gap < *least; }, T{0});
  }
}

template void Engine<float>::choose_ends(int, const Method&);
template void Engine<double>::choose_ends(int, const Method&);
template void Engine<float>::focus(const Rows&, std::span<const int>);
template void Engine<double>::focus(const Rows&, std::span<const int>);

}  // namespace outerbound
