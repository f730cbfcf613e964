#include "bounds/domain.h"

#include <algorithm>
#include <utility>

#include "kernels/dispatch.h"

namespace outerbound {
namespace {

// A neuron's term is rounded fewer times than this before it joins a partial sum.
constexpr int kRoundingsPerNeuron = 10;

}  // namespace

template <class T>
Domain<T>::Domain(const Graph& graph, const Weights<T>& weights, bool rigorous)
    : layers(graph.last() + 1),
      graph_(&graph),
      weights_(&weights),
      kernels_(&outerbound::kernels<T>()),
      rigorous_(rigorous),
      sum_gamma_(rigorous
                     ? gamma<T>(kNeuronsPerPartialSum + kRoundingsPerNeuron) +
                           gamma<double>(graph.neuron_count() / kNeuronsPerPartialSum + graph.last() + 16)
                     : 0) {
  int widest = 0;
  for (int k = 0; k <= graph.last(); ++k) {
    const int size = graph.layer(k).size();
    LayerState<T>& layer = layers[k];
    for (Buffer<T>* array : {&layer.lower, &layer.upper, &layer.error}) array->assign(padded(size), 0);
    for (Buffer<int>* array : {&layer.rank, &layer.neuron, &layer.curved_index}) array->resize(padded(size));
    layer.bent.resize(size / 64 + 1);
    layer.swept.resize(offset(size, 2));
    layer.extents.resize(padded(size));
    layer.lines.resize(size);
    layer.curved.reserve(size);
    if (graph.traits(k).keeps_ends) layer.ends_of_x.resize(size);
    if (graph.layer(k).factors) {
      for (int side = 0; side < 2; ++side) layer.factors[side].resize(graph.layer(k).terms[side].map.inputs);
      layer.remainders.resize(size);
    }
    widest = std::max(widest, size);
  }
  sums_.resize(4 * padded(widest));
  bent_.resize(padded(widest));
}

template <class T>
void Domain<T>::start() {
  LayerState<T>& input = layers.front();
  const int size = graph_->input_size();
  for (int i = 0; i < size; ++i) input.lower[i] = below<T>(region.lower[i]);
  for (int i = 0; i < size; ++i) input.upper[i] = above<T>(region.upper[i]);
  start_after(0);
  relax(0, std::nullopt);
}

template <class T>
void Domain<T>::start_after(int layer) {
  known_layers = layer + 1;
  overflowed = empty = false;
  first_void_ = count_of(layers);
  for (LayerState<T>& state : layers) state.undefined = state.passes_limit = false;
  for (LayerState<T>& state : std::span(layers).first(known_layers)) {
    state.live = 0;
    state.curved.clear();
    state.underflow = state.rounding_share = 0;
  }
}

template <class T>
void Domain<T>::interval_step(int k) {
  const Layer& layer = graph_->layer(k);
  layer.factors ? product_step(k) : linear_step(k);
  if (graph_->traits(k).steps_by_ends) end_step(k);
  if (layer.maximum) take_maxima(k);
  if (layer.promise.lower > -kInfinity || layer.promise.upper < kInfinity) {
    for (int j = 0; j < layer.size(); ++j) restrict(k, j, layer.promise.lower, layer.promise.upper);
  }
  const auto is_too_large = [&](const Term& term) {
    return !(layers[term.source].largest_x < layer.noise.limit);
  };
  set_void(layers[k].passes_limit,
           layer.noise.limit < kInfinity && std::ranges::any_of(layer.terms, is_too_large));
  std::ranges::fill(layers[k].swept, 0);
  known_layers = std::max(known_layers, k + 1);
}

// The part of a layer's noise that grows with the sum of all its inputs' magnitudes.
template <class T>
double Domain<T>::floor_noise(int k) const {
  const Layer& layer = graph_->layer(k);
  if (layer.noise.floor == 0) return 0;
  double largest = 0;
  double inputs = 0;
  for (const Term& term : layer.terms) {
    largest = std::max(largest, layers[term.source].largest_x);
    inputs += layers[term.source].live;
  }
  return step_up(layer.noise.floor * inputs * largest);
}

// With m the sources' magnitudes, the n terms of a neuron's sum err by gamma_n (|W| m + |b|). A sweep
// sums the same products by input instead, and loses gamma_(fan out) |W| m per unit of lambda; four
// more roundings cover the weight's conversion, lambda's own two, and the error weight itself.
template <class T>
void Domain<T>::linear_step(int k) {
  const Layer& layer = graph_->layer(k);
  const typename Weights<T>::OfLayer& numbers = weights_->layers[k];
  LayerState<T>& state = layers[k];
  const std::size_t stride = padded(layer.size()) / 16 * 16;
  T* const sums = sums_.data();
  std::fill_n(sums, 4 * stride, T{0});
  double largest = 0;
  int fan_out = 0;
  for (int t = 0; t < count_of(layer.terms); ++t) {
    const Term& term = layer.terms[t];
    const LayerState<T>& source = layers[term.source];
    kernels_->interval_product({term.map.pattern<T>(), numbers.terms[t].transposed.data(), source.live_set(),
                                source.extents.data(), sums, sums + stride, sums + 2 * stride,
                                sums + 3 * stride});
    largest = std::max(largest, source.largest_x);
    fan_out = std::max(fan_out, graph_->traits(term.source).fan_out);
  }

  // The computed |W| m may itself be too small by this factor.
  const double growth = 1 + gamma_of(graph_->traits(k).fan_in + 16.0);
  state.rounding_share = kernels_->interval_ends({
      .count = layer.size(),
      .centre = sums,
      .radius = sums + stride,
      .magnitude = sums + 2 * stride,
      .terms = sums + 3 * stride,
      .bias = numbers.bias.data(),
      .bias_noise = numbers.bias_noise.data(),
      .relative_noise = above<T>((layer.noise.relative - layer.noise.of_sum) * growth),
      .sum_noise = above<T>(layer.noise.of_sum),
      .addend_noise = above<T>(layer.noise.per_addend * growth * growth * growth),
      .noise_per_term = above<T>(kTiny<T> + kUnderflow<T> * largest),
      .shared_noise = above<T>(floor_noise(k)),
      .noise_growth = rigorous_ ? above<T>(growth) : 0,
      .unit = rigorous_ ? above<T>(kUnit<T> * growth * growth) : 0,
      .sweep_gamma = above<T>(gamma_of(fan_out + 4.0) * growth),
      .bias_gamma = above<T>(sum_gamma_ + gamma_of(8)),
      .intersect = k < known_layers,
      .lower = state.lower.data(),
      .upper = state.upper.data(),
      .error = state.error.data(),
  });
}

template <class T>
void Domain<T>::take_maxima(int k) {
  const auto& [source, first, second] = graph_->layer(k).maximum.value();
  for (int j = 0; j < count_of(first); ++j) {
    const Range a = range_of_x(source, first[j]);
    const Range b = range_of_x(source, second[j]);
    restrict(k, j, std::max(a.lower, b.lower), std::max(a.upper, b.upper));
  }
}

template <class T>
Range Domain<T>::range_of_x(int k, int j) const {
  return graph_->layer(k).activation->range(j, layers[k].lower[j], layers[k].upper[j]);
}

template <class T>
void Domain<T>::restrict(int k, int j, double lower, double upper) {
  layers[k].lower[j] = std::max(layers[k].lower[j], below<T>(lower));
  layers[k].upper[j] = std::min(layers[k].upper[j], above<T>(upper));
}

template <class T>
void Domain<T>::forget(int k, int j) {
  layers[k].lower[j] = -std::numeric_limits<T>::infinity();
  layers[k].upper[j] = std::numeric_limits<T>::infinity();
}

// Later layers keep their bounds, which hold as soon as narrower ones clear the flag.
template <class T>
void Domain<T>::set_void(bool& flag, bool value) {
  if (std::exchange(flag, value) == value) return;
  const auto is_void = [](const LayerState<T>& state) { return state.undefined || state.passes_limit; };
  first_void_ = static_cast<int>(std::ranges::find_if(layers, is_void) - layers.begin());
  overflowed = !holds_up_to(graph_->last());
}

template <class T>
void Domain<T>::check_domain(int k) {
  const Activation& f = *graph_->layer(k).activation;
  LayerState<T>& state = layers[k];
  bool defined = true;
  for (int j = 0; j < graph_->layer(k).size(); ++j) defined &= f.is_defined(state.lower[j], state.upper[j]);
  set_void(state.undefined, !defined);
}

template <class T>
T Domain<T>::intercept(const Touch& touch, Side side) const {
  const double sign = side == Side::kLower ? 1 : -1;
  const double t = sign * touch.intercept;
  return static_cast<T>(sign) * below<T>(t - sum_gamma_ * std::abs(t));
}

template <class T>
Lines<T> Domain<T>::lines(int k, int j, double l, double u, SlopeRule rule) const {
  const Activation& f = *graph_->layer(k).activation;
  const auto level = [&] {
    const Range x = f.range(j, l, u);
    return Lines<T>{0, 0, intercept({x.lower, l}, Side::kLower), intercept({x.upper, u}, Side::kUpper)};
  };
  if (!std::isfinite(u - l)) return level();
  // The intercepts belong to the slopes as stored.
  const auto lower = static_cast<T>(f.slope(j, l, u, Side::kLower, rule).value);
  auto upper = static_cast<T>(f.slope(j, l, u, Side::kUpper, rule).value);
  if (short_slopes) upper = in_steps<kUpperSlopeSteps>(upper);
  if (!std::isfinite(lower - upper)) return level();
  return {lower, upper, intercept(f.touch(j, lower, l, u, Side::kLower), Side::kLower),
          intercept(f.touch(j, upper, l, u, Side::kUpper), Side::kUpper)};
}

template <class T>
void Domain<T>::relax(int k, std::optional<SlopeRule> rule) {
  const Activation& f = *graph_->layer(k).activation;
  LayerState<T>& state = layers[k];
  const int size = graph_->layer(k).size();
  const T* const lower = state.lower.data();
  const T* const upper = state.upper.data();
  const Range identity = f.shortcuts.identity;

  // Inputs stay live even at zero, so that a linear bound has their true coefficients.
  int* const neuron = state.neuron.data();
  Selection<T> alive{
      .count = size, .lower = lower, .upper = upper, .neuron = neuron, .rank = state.rank.data()};
  if (k > 0 && f.shortcuts.zero_up_to > -kInfinity) alive.above = below<T>(f.shortcuts.zero_up_to);
  if (k > 0 && f.is_identity()) alive.least = alive.most = 0;
  const int live = state.live = kernels_->select(alive);
  int crossed = 0;
  for (int j = 0; j < size; ++j) crossed |= static_cast<int>(lower[j] > upper[j]);
  empty |= crossed != 0;

  // Stable and unstable neurons alternate unpredictably, so all are first treated as if f only clamped z.
  const T least =
      identity.lower == -kInfinity ? -std::numeric_limits<T>::infinity() : above<T>(identity.lower);
  const T most = identity.upper == kInfinity ? std::numeric_limits<T>::infinity() : below<T>(identity.upper);
  const Clamping<T> clamping{
      live, neuron, lower, upper, least, most, above<T>(sum_gamma_), state.extents.data(), bent_.data()};
  auto [bent, largest_z, largest_x] = kernels_->clamp(clamping);
  std::fill_n(state.curved_index.data(), live, -1);
  std::fill_n(state.lines.data(), live, Lines<T>{1, 1, 0, 0});

  // Dead neurons are zero, and those that are not bent keep their z.
  std::ranges::fill(state.ends_of_x, Range{0, 0});
  for (int slot = 0; !state.ends_of_x.empty() && slot < live; ++slot) {
    const int j = neuron[slot];
    state.ends_of_x[j] = {lower[j], std::max(lower[j], upper[j])};
    if (f.shortcuts.clamps)
      state.ends_of_x[j] = f.range(j, state.ends_of_x[j].lower, state.ends_of_x[j].upper);
  }
  if (!f.is_total()) check_domain(k);

  state.curved.clear();
  std::ranges::fill(state.bent, 0);
  state.parallel = !graph_->layer(k).factors;
  for (const int slot : std::span(bent_).first(rule || !f.shortcuts.clamps ? bent : 0)) {
    const int j = neuron[slot];
    const T l = lower[j];
    const T u = std::max(l, upper[j]);
    if (!f.shortcuts.clamps) {
      const Range x = f.range(j, l, u);
      if (!state.ends_of_x.empty()) state.ends_of_x[j] = x;
      state.extents[slot] =
          kernels_->extent_between(below<T>(x.lower), above<T>(x.upper), clamping.sum_gamma);
      largest_x = std::max(largest_x, static_cast<T>(std::max(-x.lower, x.upper)));
    }
    if (!rule) continue;
    state.lines[slot] = lines(k, j, l, u, *rule);
    state.bent[slot / 64] |= std::uint64_t{1} << (slot % 64);
    state.parallel &= state.lines[slot].lower_slope == state.lines[slot].upper_slope;
    if (!f.is_straight(j, l, u) && std::isfinite(u - l)) {
      state.curved_index[slot] = count_of(state.curved);
      state.curved.push_back(j);
    }
  }
  state.largest_x = 2.0 * largest_x;
  // An unbounded z has level lines, so its lambda is exactly zero, or else its x is unbounded too.
  if (!std::isfinite(largest_z)) {
    largest_z = 0;
    for (const int j : std::span(neuron, live)) {
      if (std::isfinite(1.0 * upper[j] - lower[j])) largest_z = std::max({largest_z, -lower[j], upper[j]});
    }
  }
  // Each lambda may underflow, which counts times z, and so may each term of a nu, times x.
  const double per_neuron =
      2 * kUnderflow<T> * largest_z + graph_->traits(k).fan_out * kUnderflow<T> * state.largest_x;
  state.underflow = rigorous_ ? (live + 1) * (per_neuron + kTiny<T>) : 0;
}

template <class T>
double Domain<T>::rounding_share() const {
  double share = 0;
  for (const LayerState<T>& layer : layers) share += layer.rounding_share;
  return share < 1 ? share : 1;
}

template class Domain<float>;
template class Domain<double>;

}  // namespace outerbound
