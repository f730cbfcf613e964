#include "bounds/duals.h"

#include <algorithm>
#include <utility>

namespace outerbound {
namespace {

constexpr double kMomentum = 0.5;
constexpr double kPeakDecay = 0.9;

bool pivots(const Layer& layer) { return layer.activation->shortcuts.lower_lines_pivot_on_origin; }

}  // namespace

template <class T>
void Duals<T>::allot(int k, bool with_cuts) {
  const bool general = !pivots(domain_->graph().layer(k));
  const std::ptrdiff_t size = offset(count_of(domain_->layers[k].curved), lanes_);
  Memory& memory = layers_[k];
  T* next = scratch(memory.pool, size * (general || with_cuts ? 14 : 3));
  const auto take = [&](bool needed) { return needed ? std::exchange(next, next + size) : nullptr; };
  views_[k] = {.lower_slope = take(true),
               .upper_slope = take(general || with_cuts),
               .lower_intercept = take(general || with_cuts),
               .upper_intercept = take(general || with_cuts),
               .multiplier = take(with_cuts),
               .cut = take(with_cuts),
               .side = take(with_cuts)};
  memory.mean = take(true);
  memory.peak = take(true);
  memory.multiplier_mean = take(with_cuts);
  memory.multiplier_peak = take(with_cuts);
  memory.scale = take(with_cuts);
  memory.touch_lower = take(general);
  memory.touch_upper = take(general);
}

template <class T>
void Duals<T>::reset(const Domain<T>& domain, const Sweep<T>& sweep, int top, bool with_cuts) {
  domain_ = &domain;
  lanes_ = sweep.lanes();
  top_ = top;
  steps_ = 0;
  for (int k = 1; k <= top; ++k) {
    allot(k, with_cuts);
    const LayerState<T>& state = domain.layers[k];
    const Activation& f = *domain.graph().layer(k).activation;
    const LaneLines<T>& view = views_[k];
    const Memory& memory = layers_[k];
    const Support support = sweep.trace(k).support();
    for (int i = 0; !state.curved.empty() && i < support.count; ++i) {
      const int curved = state.curved_index[support.slot[i]];
      if (curved < 0) continue;
      const auto set = [&](T* array, double value) {
        if (array != nullptr) std::fill_n(array + offset(curved, lanes_), lanes_, static_cast<T>(value));
      };
      const Lines<T>& shared = state.lines[support.slot[i]];
      set(view.lower_slope, shared.lower_slope);
      set(view.upper_slope, shared.upper_slope);
      set(view.lower_intercept, shared.lower_intercept);
      set(view.upper_intercept, shared.upper_intercept);
      for (T* array : {view.multiplier, view.cut, view.side, memory.mean, memory.peak, memory.multiplier_mean,
                       memory.multiplier_peak, memory.scale}) {
        set(array, 0);
      }
      if (memory.touch_lower == nullptr) continue;
      const int j = support.neuron[i];
      set(memory.touch_lower,
          f.touch(j, shared.lower_slope, state.lower[j], state.upper[j], Side::kLower).at);
      set(memory.touch_upper,
          f.touch(j, shared.upper_slope, state.lower[j], state.upper[j], Side::kUpper).at);
    }
  }
}

template <class T>
void Duals<T>::impose(int lane, const Cut& cut, T multiplier, T scale) {
  const int j = domain_->layers[cut.layer].curved[cut.curved];
  const std::ptrdiff_t place = offset(cut.curved, lanes_) + lane;
  const LaneLines<T>& view = views_[cut.layer];
  const Lines<T> lines = domain_->lines(cut.layer, j, cut.lower, cut.upper, SlopeRule::kLeastArea);
  view.lower_slope[place] = lines.lower_slope;
  view.upper_slope[place] = lines.upper_slope;
  view.lower_intercept[place] = lines.lower_intercept;
  view.upper_intercept[place] = lines.upper_intercept;
  // The cut moves outward by what rounding may do to the multiplier's share of lambda and of the sum.
  const double slack = 2 * domain_->sum_gamma() * std::max(-cut.lower, cut.upper) + kTiny<T>;
  const T side = cut.side == Side::kUpper ? 1 : -1;
  view.cut[place] = cut.side == Side::kUpper ? above<T>(cut.upper + slack) : below<T>(cut.lower - slack);
  view.side[place] = side;
  view.multiplier[place] = multiplier * side > 0 ? multiplier : 0;
  layers_[cut.layer].scale[place] = scale;
}

template <class T>
void Duals<T>::ascend(const Sweep<T>& sweep, double rate) {
  const double unbiased_rate = rate / (1 - std::pow(kMomentum, ++steps_));
  for (int k = 1; k <= top_; ++k) {
    const LayerState<T>& state = domain_->layers[k];
    if (state.curved.empty()) continue;
    const typename Sweep<T>::Trace& trace = sweep.trace(k);
    const Memory& memory = layers_[k];
    Ascent<T> step{.support = trace.support(),
                   .curved = state.curved_index.data(),
                   .nu = trace.nu.data(),
                   .z = trace.z.data(),
                   .mean = memory.mean,
                   .peak = memory.peak,
                   .rate = static_cast<T>(unbiased_rate),
                   .momentum = static_cast<T>(kMomentum),
                   .decay = static_cast<T>(kPeakDecay)};
    pivots(domain_->graph().layer(k)) ? sweep.kernels().ascend_slopes(step, views_[k])
                                      : ascend_lines(k, step);
    if (views_[k].multiplier == nullptr) continue;
    step.mean = memory.multiplier_mean;
    step.peak = memory.multiplier_peak;
    sweep.kernels().ascend_multipliers(step, views_[k], memory.scale);
  }
}

// A general line turns about its point of contact, and then needs a new intercept.
template <class T>
void Duals<T>::ascend_lines(int k, const Ascent<T>& step) {
  const LayerState<T>& state = domain_->layers[k];
  const Activation& f = *domain_->graph().layer(k).activation;
  const LaneLines<T>& view = views_[k];
  for (int i = 0; i < step.support.count; ++i) {
    const int curved = step.curved[step.support.slot[i]];
    if (curved < 0) continue;
    const int j = step.support.neuron[i];
    const double l = state.lower[j];
    const double u = state.upper[j];
    for (const Side side : {Side::kLower, Side::kUpper}) {
      const bool lower = side == Side::kLower;
      const Range useful = f.useful_slopes(j, l, u, side);
      T* const slopes = lower ? view.lower_slope : view.upper_slope;
      T* const intercepts = lower ? view.lower_intercept : view.upper_intercept;
      T* const touches = lower ? layers_[k].touch_lower : layers_[k].touch_upper;
      for (auto at = offset(curved, lanes_); useful.lower < useful.upper && at < offset(curved + 1, lanes_);
           ++at) {
        const bool in_use = lower ? step.nu[at] > 0 : step.nu[at] < 0;
        if (!in_use || (view.side != nullptr && view.side[at] != 0)) continue;
        const T gradient = step.nu[at] * (step.z[at] - touches[at]);
        step.mean[at] = step.momentum * step.mean[at] + (1 - step.momentum) * gradient;
        step.peak[at] = std::max(step.decay * step.peak[at], std::abs(gradient));
        const double move = step.rate * step.mean[at] / step.peak[at] * (useful.upper - useful.lower) / 2;
        const auto slope = static_cast<T>(std::clamp(slopes[at] + move, useful.lower, useful.upper));
        if (slope == slopes[at] || !std::isfinite(slope)) continue;
        const Touch touch = f.touch(j, slope, l, u, side);
        slopes[at] = slope;
        intercepts[at] = domain_->intercept(touch, side);
        touches[at] = static_cast<T>(touch.at);
      }
    }
  }
}

template class Duals<float>;
template class Duals<double>;

}  // namespace outerbound
