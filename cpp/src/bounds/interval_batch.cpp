#include "bounds/interval_batch.h"

#include <algorithm>
#include <numeric>

#include "base/helpers.h"
#include "graph/slices.h"
#include "kernels/dispatch.h"

namespace outerbound {
namespace {

bool is_plain(const Graph& graph, int k) {
  const Layer& layer = graph.layer(k);
  return (layer.activation->is_identity() || layer.activation->is_relu()) && !layer.maximum &&
         !layer.factors && !layer.terms.empty() && layer.promise.lower == -kInfinity &&
         layer.promise.upper == kInfinity && !graph.traits(k).steps_by_ends;
}

// Bounds the relative error of a layer's sums, with the conversions of its weights and inputs, and with the
// few operations on either side that turn centres and radii into ends and back.
template <class T>
double gamma_of_layer(const Graph& graph, int k) {
  return gamma<T>(graph.traits(k).fan_in + 16.0);
}

}  // namespace

int last_batched_layer(const Graph& graph) {
  // The rows are folded through the affine layers that lead to the output.
  std::vector<bool> reached(graph.last() + 1);
  reached.back() = true;
  int last = graph.last();
  for (int k = graph.last(); k > 0; --k) {
    const Layer& layer = graph.layer(k);
    const bool folded = reached[k] && !layer.stops_folding();
    if (folded || !is_plain(graph, k)) last = k - 1;
    for (const Term& term : layer.terms) reached[term.source] = reached[term.source] || folded;
  }
  for (int k = last + 1; k <= graph.last(); ++k) {
    if (std::ranges::count(graph.layer(k).terms, 0, &Term::source) > 0) return 0;
  }
  return last;
}

template <class T>
IntervalBatch<T>::IntervalBatch(const Graph& graph, const Weights<T>& weights, bool keeps_ends)
    : graph_(graph),
      weights_(weights),
      kernels_(outerbound::kernels<T>()),
      keeps_ends_(keeps_ends),
      layers_(last_batched_layer(graph) + 1) {
  int widest = 0;
  for (int k = 0; k <= last(); ++k) {
    const int size = graph.layer(k).size();
    layers_[k].neuron.assign(padded(size), 0);
    layers_[k].rank.assign(size + 1, 0);
    widest = std::max(widest, size);
  }
  counting_.resize(widest);
  std::iota(counting_.begin(), counting_.end(), 0);
  layers_.back().handed_over = true;
  for (int k = 1; k <= graph.last(); ++k) {
    for (const Term& term : graph.layer(k).terms) {
      if (term.source > last()) continue;
      State& source = layers_[term.source];
      const double error = gamma_of_layer<T>(graph, k);
      source.handed_over |= k > last();
      if (k <= last())
        source.widening = std::max(source.widening, (error + graph.layer(k).noise.relative) * (1 + error));
    }
  }
}

template <class T>
int IntervalBatch<T>::max_samples() {
  return outerbound::kernels<T>().max_vectors / 2 * outerbound::kernels<T>().vector_lanes;
}

template <class T>
void IntervalBatch<T>::bound(const Regions& regions, std::int64_t first, int count, Control& control) {
  width_ = (count + kernels_.vector_lanes - 1) / kernels_.vector_lanes * kernels_.vector_lanes;
  served_.fill(true);
  for (int k = 0; k <= last(); ++k) {
    control.check();
    State& state = layers_[k];
    const std::ptrdiff_t size = 2 * offset(graph_.layer(k).size(), width_);
    scratch(state.extents, size);
    if (keeps_ends_ || state.handed_over) scratch(state.ends, size);
    state.totals = {};
    k == 0 ? read(regions, first, count) : step(k);
    for (int sample = 0; sample < count; ++sample) {
      // NaN fails these comparisons.
      served_[sample] &= state.totals.size[sample] < std::numeric_limits<T>::max() / 4;
      for (const Term& term : graph_.layer(k).terms)
        served_[sample] &= 4.0 * layers_[term.source].totals.magnitudes[sample] < graph_.layer(k).noise.limit;
    }
  }
}

// Idle lanes repeat the last sample, so that they keep no neuron live.
template <class T>
void IntervalBatch<T>::read(const Regions& regions, std::int64_t first, int count) {
  const int inputs = graph_.input_size();
  std::array<Samples, 2> sides{regions.first, regions.second};
  if (regions.are_balls()) {
    double* const corners = scratch(corners_, 2 * offset(count, inputs));
    for (int sample = 0; sample < count; ++sample) {
      regions.read(first + sample, region_);
      std::ranges::copy(region_.lower, corners + offset(sample, inputs));
      std::ranges::copy(region_.upper, corners + offset(count + sample, inputs));
    }
    sides = {Samples{corners, true, inputs}, Samples{corners + offset(count, inputs), true, inputs}};
    first = 0;
  }
  std::array<const void*, kMaxLanes> rows{};
  for (int lane = 0; lane < 2 * width_; ++lane)
    rows[lane] = sides[lane / width_].row(first + std::min(lane % width_, count - 1));
  T* const ends = scratch(sums_, 2 * offset(kNeuronsAtOnce, width_));
  for (int input = 0; input < inputs; input += kNeuronsAtOnce) {
    const int taken = std::min(kNeuronsAtOnce, inputs - input);
    for (int lane = 0; lane < 2 * width_; lane += kernels_.vector_lanes)
      kernels_.rows_to_lanes(
          {&rows[lane], sides[lane / width_].is_double, input, taken, ends + lane, 2 * width_});
    close(0, input, taken);
  }
}

// The sources' radii already carry every error that grows with |W| m, so two products make the step.
template <class T>
void IntervalBatch<T>::step(int k) {
  const Layer& layer = graph_.layer(k);
  const typename Weights<T>::OfLayer& numbers = weights_.layers[k];
  const double error = gamma_of_layer<T>(graph_, k);
  const int fan_in = graph_.traits(k).fan_in;
  std::array<T, kMaxLanes> shared_noise{};
  for (int sample = 0; sample < width_; ++sample) {
    double magnitudes = 0;
    for (const Term& term : layer.terms)
      magnitudes += layers_[term.source].totals.magnitudes[sample] * (1 + gamma<T>(term.map.inputs + 16.0));
    const double noise = fan_in * (kTiny<T> + kUnderflow<T> * magnitudes) + layer.noise.floor * magnitudes;
    shared_noise[sample] = above<T>(noise * (1 + error));
  }
  const int at_once = threads_at_hand() > 1 ? layer.size() : layer.neurons_at_once();
  T* const sums = scratch(sums_, 2 * offset(at_once, width_));
  for (int first = 0; first < layer.size(); first += at_once) {
    const int count = std::min(at_once, layer.size() - first);
    kernels().open({count, &numbers.bias[first], &numbers.bias_noise[first], above<T>(error * (1 + error)),
                    above<T>(1 + error), shared_noise.data(), sums});
    for (int t = 0; t < count_of(layer.terms); ++t) {
      State& source = layers_[layer.terms[t].source];
      gather_in_slices<T>(kernels().gather, {.pattern = layer.terms[t].map.pattern<T>(),
                                             .weights = numbers.terms[t].rows.data(),
                                             .rows = {count, &counting_[first], counting_.data()},
                                             .outputs = sums,
                                             .live = source.live_set(),
                                             .inputs = source.extents.data()});
    }
    close(k, first, count);
  }
}

// The totals are summed in the same portions, however many sums came at once.
template <class T>
void IntervalBatch<T>::close(int k, int first, int count) {
  State& state = layers_[k];
  const int portion = graph_.layer(k).neurons_at_once();
  for (int done = 0; done < count; done += portion) {
    kernels().close({.first = first + done,
                     .count = std::min(portion, count - done),
                     .sums = &sums_[2 * offset(done, width_)],
                     .sums_are_ends = k == 0,
                     .floor = static_cast<T>(graph_.layer(k).activation->shortcuts.identity.lower),
                     .widening = above<T>(state.widening),
                     .ends = keeps_ends_ || state.handed_over ? state.ends.data() : nullptr,
                     .extents = state.extents.data(),
                     .neuron = state.neuron.data(),
                     .rank = state.rank.data(),
                     .totals = &state.totals});
  }
}

template <class T>
void IntervalBatch<T>::hand_over(int sample, Domain<T>& domain) const {
  domain.region.norm = kInfinity;
  domain.start_after(last());
  for (int k = 0; k <= last(); ++k) {
    const State& own = layers_[k];
    LayerState<T>& state = domain.layers[k];
    state.rounding_share =
        own.widening * own.totals.magnitudes[sample] / (own.totals.radii[sample] + kTiny<T>);
    if (!own.handed_over) continue;
    for (int j = 0, size = graph_.layer(k).size(); j < size; ++j) {
      state.lower[j] = own.ends[2 * offset(j, width_) + sample];
      state.upper[j] = own.ends[2 * offset(j, width_) + width_ + sample];
    }
    domain.relax(k, std::nullopt);
  }
}

template class IntervalBatch<float>;
template class IntervalBatch<double>;

}  // namespace outerbound
