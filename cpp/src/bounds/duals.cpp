#include "bounds/duals.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "bounds/polygon.h"

namespace outerbound {
namespace {

constexpr double kMomentum = 0.5;
constexpr double kPeakDecay = 0.9;

bool pivots(const Layer& layer) { return layer.activation->shortcuts.lower_lines_pivot_on_origin; }

// A tilt takes three numbers in every lane, so in a larger layer all rows keep the first tilts.
constexpr int kMostTilts = 1 << 16;

int tilt_count(const Layer& layer) {
  const int count = layer.factors ? count_of(layer.factors->left) : 0;
  return count <= kMostTilts ? count : 0;
}

// How many arrays allot() takes at most.
int arrays(bool with_both_lines) { return with_both_lines ? 12 : 3; }

}  // namespace

template <class T>
void Duals<T>::reserve(const Graph& graph, int lanes) {
  for (int k = 1; k <= graph.last(); ++k) {
    const Layer& layer = graph.layer(k);
    allot_polygons(graph, k);
    scratch(layers_[k].pool, layer.factors ? 3 * offset(tilt_count(layer), lanes)
                                           : offset(layer.size(), lanes) * arrays(!pivots(layer)));
  }
}

template <class T>
void Duals<T>::allot_polygons(const Graph& graph, int k) {
  const Layer& layer = graph.layer(k);
  if (pivots(layer) || layer.activation->is_identity()) return;
  layers_[k].polygons.resize(offset(layer.size(), 2));
  layers_[k].drawn_for.resize(layer.size(), {kInfinity, -kInfinity});
}

template <class T>
void Duals<T>::allot(int k, bool with_splits) {
  const bool general = !pivots(domain_->graph().layer(k));
  const std::ptrdiff_t size = offset(count_of(domain_->layers[k].curved), lanes_);
  Memory& memory = layers_[k];
  T* next = scratch(memory.pool, size * arrays(general || with_splits));
  const auto take = [&](bool needed) { return needed ? std::exchange(next, next + size) : nullptr; };
  views_[k] = {.lower_slope = take(true),
               .upper_slope = take(general || with_splits),
               .lower_intercept = take(general || with_splits),
               .upper_intercept = take(general || with_splits),
               .multiplier = take(with_splits),
               .split_lower = take(with_splits),
               .split_upper = take(with_splits),
               .stride = take(with_splits)};
  memory.mean = take(true);
  memory.peak = take(true);
  memory.multiplier_mean = take(with_splits);
  memory.multiplier_peak = take(with_splits);
  allot_polygons(domain_->graph(), k);
  if (const std::ptrdiff_t tilts = offset(tilt_count(domain_->graph().layer(k)), lanes_); tilts > 0) {
    views_[k] = {.tilts = scratch(memory.pool, 3 * tilts)};
    std::fill_n(views_[k].tilts, 3 * tilts, T{0});
    memory.mean = views_[k].tilts + tilts;
    memory.peak = memory.mean + tilts;
  }
}

template <class T>
void Duals<T>::share_lines(int k, int slot) {
  const LayerState<T>& state = domain_->layers[k];
  const LaneLines<T>& view = views_[k];
  Memory& memory = layers_[k];
  const auto fill = [&](T* array, double value) {
    if (array != nullptr)
      std::fill_n(array + offset(state.curved_index[slot], lanes_), lanes_, static_cast<T>(value));
  };
  const Lines<T>& shared = state.lines[slot];
  fill(view.lower_slope, shared.lower_slope);
  fill(view.upper_slope, shared.upper_slope);
  fill(view.lower_intercept, shared.lower_intercept);
  fill(view.upper_intercept, shared.upper_intercept);
  for (T* array : {view.multiplier, view.split_lower, view.split_upper, view.stride, memory.mean, memory.peak,
                   memory.multiplier_mean, memory.multiplier_peak}) {
    fill(array, 0);
  }
  if (memory.polygons.empty()) return;
  const int j = state.neuron[slot];
  Range& drawn_for = memory.drawn_for[j];
  if (drawn_for.lower == state.lower[j] && drawn_for.upper == state.upper[j]) return;
  drawn_for = {state.lower[j], state.upper[j]};
  for (const Side side : {Side::kLower, Side::kUpper})
    memory.polygons[offset(j, 2) + static_cast<int>(side)] = draw_polygon(*domain_, k, j, side);
}

template <class T>
void Duals<T>::reset(const Domain<T>& domain, int top, const Sweep<T>& sweep) {
  std::tie(domain_, top_, lanes_, steps_) = std::tuple(&domain, top, sweep.lanes(), 0);
  for (int k = 1; k <= top; ++k) {
    allot(k, false);
    const Support support = sweep.trace(k).bent();
    for (const int slot : std::span(support.slot, support.count)) {
      if (domain.layers[k].curved_index[slot] >= 0) share_lines(k, slot);
    }
  }
}

template <class T>
void Duals<T>::reset(const Domain<T>& domain, int top, int lanes) {
  std::tie(domain_, top_, lanes_, steps_) = std::tuple(&domain, top, lanes, 0);
  for (int k = 1; k <= top; ++k) {
    allot(k, true);
    for (const int j : domain.layers[k].curved) share_lines(k, domain.layers[k].rank[j]);
  }
}

template <class T>
LaneEntry<T> Duals<T>::entry_for(const Split& split) const {
  const int j = domain_->layers[split.layer].curved[split.curved];
  // The ends move outward by what rounding may do to the multiplier's share of lambda and of the sum.
  const double slack = 2 * domain_->sum_gamma() * std::max(-split.lower, split.upper) + kTiny<T>;
  return {.lines = domain_->lines(split.layer, j, split.lower, split.upper, SlopeRule::kLeastArea),
          .split_lower = below<T>(split.lower - slack),
          .split_upper = above<T>(split.upper + slack)};
}

template <class T>
LaneEntry<T> Duals<T>::get(int lane, int layer, int curved) const {
  const std::ptrdiff_t at = offset(curved, lanes_) + lane;
  const LaneLines<T>& view = views_[layer];
  return {{view.lower_slope[at], view.upper_slope[at], view.lower_intercept[at], view.upper_intercept[at]},
          view.multiplier[at],
          view.split_lower[at],
          view.split_upper[at],
          view.stride[at]};
}

template <class T>
void Duals<T>::set(int lane, int layer, int curved, const LaneEntry<T>& entry) {
  const std::ptrdiff_t at = offset(curved, lanes_) + lane;
  const LaneLines<T>& view = views_[layer];
  view.lower_slope[at] = entry.lines.lower_slope;
  view.upper_slope[at] = entry.lines.upper_slope;
  view.lower_intercept[at] = entry.lines.lower_intercept;
  view.upper_intercept[at] = entry.lines.upper_intercept;
  view.multiplier[at] = entry.multiplier;
  view.split_lower[at] = entry.split_lower;
  view.split_upper[at] = entry.split_upper;
  view.stride[at] = entry.stride;
}

template <class T>
void Duals<T>::save(int lane, std::vector<T>& slopes) const {
  slopes.clear();
  for (int k = 1; k <= top_; ++k) {
    const bool general = !layers_[k].polygons.empty();
    for (int curved = 0; curved < count_of(domain_->layers[k].curved); ++curved) {
      slopes.push_back(views_[k].lower_slope[offset(curved, lanes_) + lane]);
      if (general) slopes.push_back(views_[k].upper_slope[offset(curved, lanes_) + lane]);
    }
    for (int pair = 0; pair < tilt_count(domain_->graph().layer(k)); ++pair)
      slopes.push_back(views_[k].tilts[offset(pair, lanes_) + lane]);
  }
}

template <class T>
void Duals<T>::load(int lane, std::span<const T> slopes) {
  auto next = slopes.begin();
  for (int k = 1; k <= top_; ++k) {
    const bool general = !layers_[k].polygons.empty();
    for (int curved = 0; curved < count_of(domain_->layers[k].curved); ++curved) {
      if (general) {
        for (const Side side : {Side::kLower, Side::kUpper}) turn_line(k, curved, lane, side, *next++);
      } else {
        views_[k].lower_slope[offset(curved, lanes_) + lane] = std::clamp<T>(*next++, 0, 1);
      }
    }
    for (int pair = 0; pair < tilt_count(domain_->graph().layer(k)); ++pair)
      views_[k].tilts[offset(pair, lanes_) + lane] = *next++;
  }
}

// A general line with a new slope needs a new intercept.
template <class T>
void Duals<T>::turn_line(int k, int curved, int lane, Side side, T slope) {
  const bool lower = side == Side::kLower;
  const std::ptrdiff_t at = offset(curved, lanes_) + lane;
  T& stored = (lower ? views_[k].lower_slope : views_[k].upper_slope)[at];
  const int j = domain_->layers[k].curved[curved];
  const Polygon<T>& polygon = layers_[k].polygons[offset(j, 2) + static_cast<int>(side)];
  if (slope == stored || !std::isfinite(slope) || !(polygon.least < polygon.most)) return;
  const T sign = lower ? 1 : -1;
  stored = sign * std::clamp(sign * slope, polygon.least, polygon.most);
  (lower ? views_[k].lower_intercept : views_[k].upper_intercept)[at] =
      sign * intercept_under(polygon, sign * stored);
}

template <class T>
void Duals<T>::shorten_slopes(int k, Support support) {
  for (const int slot : std::span(support.slot, support.count)) {
    const int curved = domain_->layers[k].curved_index[slot];
    if (curved < 0) continue;
    for (T& slope : std::span(views_[k].lower_slope + offset(curved, lanes_), lanes_))
      slope = in_steps<kLowerSlopeSteps>(slope);
  }
}

template <class T>
void Duals<T>::ascend(Sweep<T>& sweep, double rate) {
  const double unbiased_rate = rate / (1 - std::pow(kMomentum, ++steps_));
  for (int k = 1; k <= top_; ++k) {
    const LayerState<T>& state = domain_->layers[k];
    if (state.curved.empty() && views_[k].tilts == nullptr) continue;
    const typename Sweep<T>::Trace& trace = sweep.trace(k);
    const Memory& memory = layers_[k];
    Ascent<T> step{.support = trace.bent(),
                   .curved = state.curved_index.data(),
                   .nu = trace.nu.data(),
                   .z = trace.z.data(),
                   .mean = memory.mean,
                   .peak = memory.peak,
                   .rate = static_cast<T>(unbiased_rate),
                   .momentum = static_cast<T>(kMomentum),
                   .decay = static_cast<T>(kPeakDecay)};
    if (views_[k].tilts != nullptr) {
      Products<T> products = sweep.products(k);
      products.tilts = views_[k].tilts;
      sweep.kernels().ascend_tilts(step, products);
      continue;
    }
    pivots(domain_->graph().layer(k)) ? sweep.kernels().ascend_slopes(step, views_[k])
                                      : sweep.kernels().ascend_lines(step, views_[k], memory.polygons.data());
    if (domain_->short_slopes) shorten_slopes(k, step.support);
    if (views_[k].multiplier == nullptr) continue;
    step.mean = memory.multiplier_mean;
    step.peak = memory.multiplier_peak;
    sweep.kernels().ascend_multipliers(step, views_[k]);
  }
}

template class Duals<float>;
template class Duals<double>;

}  // namespace outerbound
