#include "train/robust_loss.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "bounds/cross_entropy.h"
#include "kernels/tilt.h"

namespace outerbound {
namespace {

// A root is infinitely steep at zero, where its argument's lower end can only rest.
double finite_derivative(const Activation& f, int j, double z) {
  const double derivative = f.derivative(j, z);
  return std::isfinite(derivative) ? derivative : 0;
}

}  // namespace

template <class T>
RobustLoss<T>::RobustLoss(const Graph& graph, const Weights<T>& weights, Control& control)
    : graph_(graph),
      engine_(graph, weights, control, {.filters = false}),
      to_intervals_(graph),
      to_input_(graph),
      members_(graph.output_size() - 1),
      margins_(members_.size()),
      by_margins_(members_.size()),
      from_input_(members_.size()),
      adjoints_(graph.last() + 1) {
  std::iota(members_.begin(), members_.end(), 0);
}

template <class T>
double RobustLoss<T>::evaluate(const Regions& regions, std::int64_t sample, int label, const Method& method) {
  regions.read(sample, engine_.domain.region);
  engine_.domain.start();
  return finish(label, method, 1);
}

template <class T>
double RobustLoss<T>::evaluate(const IntervalBatch<T>& batch, int sample, int label) {
  batch.hand_over(sample, engine_.domain);
  return finish(label, kIbp, batch.last() + 1);
}

template <class T>
double RobustLoss<T>::finish(int label, const Method& method, int first_layer) {
  method_ = method;
  first_layer_ = first_layer;
  rows_.set_margins(label, graph_.output_size());
  engine_.bound_neurons(method, first_layer);
  // Downward, so that the first block's sweeps are still there for the gradient.
  for (int block = (count_of(members_) - 1) / engine_.max_lanes(); block >= 0; --block) sweep_margins(block);
  return worst_cross_entropy(margins_);
}

template <class T>
std::span<const double> RobustLoss<T>::by_margins(double share) {
  pull_cross_entropy(margins_, share, by_margins_);
  return by_margins_;
}

// The same two sweeps as in Engine::bound_rows, kept apart for their adjoints. The loss of crown-ibp is the
// published one, which rests on the second alone.
template <class T>
std::span<const int> RobustLoss<T>::sweep_margins(int block) {
  const std::span<const int> rest = std::span(members_).subspan(offset(block, engine_.max_lanes()));
  const RowBlock rows{graph_.last(), rest.first(std::min(count_of(rest), engine_.max_lanes())), &rows_};
  const bool with_intervals = method_.sweep_neurons || !method_.sweep_outputs;
  if (with_intervals) to_intervals_.backward(engine_.domain, rows, {.stop_at_activations = true});
  if (method_.sweep_outputs) to_input_.backward(engine_.domain, rows, {.record = true});
  for (int lane = 0; lane < count_of(rows.members); ++lane) {
    const double shallow = with_intervals ? to_intervals_.bound(lane) : -kInfinity;
    const double deep = method_.sweep_outputs ? to_input_.bound(lane) : -kInfinity;
    margins_[rows.members[lane]] = std::max(shallow, deep);
    from_input_[rows.members[lane]] = deep > shallow;
  }
  return rows.members;
}

template <class T>
void RobustLoss<T>::add_gradient(const Seeds& seeds, Gradient<T>& gradient) {
  reaches_box_ = seeds.by_box != nullptr;
  for (int k = reaches_box_ ? 0 : 1; k <= graph_.last(); ++k) {
    adjoints_[k].by_centre.assign(graph_.layer(k).size(), 0);
    adjoints_[k].by_radius.assign(graph_.layer(k).size(), 0);
    adjoints_[k].by_lines.assign(engine_.domain.layers[k].curved.size(), {});
  }
  for (int block = 0; offset(block, engine_.max_lanes()) < count_of(members_); ++block) {
    const std::span<const int> members =
        block > 0 ? sweep_margins(block)
                  : std::span<const int>(members_).first(std::min(count_of(members_), engine_.max_lanes()));
    std::array<Shares, 2> shares{};
    for (int lane = 0; lane < count_of(members); ++lane)
      shares[from_input_[members[lane]]][lane] = static_cast<T>(seeds.by_margins[members[lane]]);
    pull_sweep(to_intervals_, {graph_.last(), members, &rows_}, shares[0], gradient);
    pull_sweep(to_input_, {graph_.last(), members, &rows_}, shares[1], gradient);
  }

  for (int k = graph_.last(); k >= first_layer_; --k) {
    by_lower_.assign(padded(graph_.layer(k).size()), 0);
    by_upper_.assign(padded(graph_.layer(k).size()), 0);
    pull_extents(k);
    pull_lines(k);
    for (const Watch& watch : seeds.watches) {
      if (watch.layer != k) continue;
      watch.pull(seeds.sample, 1, bounds(k), [&](int j, int /*lane*/, T by_lower, T by_upper) {
        by_lower_[j] += by_lower;
        by_upper_[j] += by_upper;
      });
    }
    pull_swept_ends(k, gradient);
    const Layer& layer = graph_.layer(k);
    pull_promise(k);
    if (layer.factors) {
      pull_corners(k, gradient);
    } else {
      layer.maximum ? pull_maximum(*layer.maximum) : pull_interval_step(k, gradient);
    }
  }
  for (int i = 0; reaches_box_ && i < graph_.input_size(); ++i) {
    seeds.by_box[i] = (adjoints_[0].by_centre[i] - adjoints_[0].by_radius[i]) / 2;
    seeds.by_box[graph_.input_size() + i] = (adjoints_[0].by_centre[i] + adjoints_[0].by_radius[i]) / 2;
  }
}

template <class T>
void RobustLoss<T>::hand_back(const IntervalBatch<T>& batch, int sample, BatchAdjoint<T>& adjoint) const {
  for (int k = 1; k <= batch.last(); ++k) {
    if (batch.layer(k).handed_over)
      adjoint.add(k, sample, adjoints_[k].by_centre.data(), adjoints_[k].by_radius.data());
  }
}

template <class T>
void RobustLoss<T>::pull_sweep(Sweep<T>& sweep, const RowBlock& block, const Shares& shares,
                               Gradient<T>& gradient) {
  if (shares == Shares{}) return;
  sweep.adjoint();
  const Domain<T>& domain = engine_.domain;
  const GradientKernels<T>& kernels = domain.kernels().gradients;
  for (int k = reaches_box_ && sweep.trace(0).ended ? 0 : 1; k <= block.layer; ++k) {
    const typename Sweep<T>::Trace& trace = sweep.trace(k);
    const SharedBlock<T> rows{trace.support(), sweep.lanes(), shares.data(), trace.coefficients.data()};
    Adjoint& adjoint = adjoints_[k];
    if (trace.ended) {
      kernels.sum_lanes(rows, adjoint.by_centre.data(), adjoint.by_radius.data());
      continue;
    }
    kernels.sum_lanes(rows, gradient.of_bias(k), nullptr);
    if (graph_.layer(k).factors) {
      pull_planes(k, sweep, shares);
      continue;
    }
    const std::vector<Term>& terms = graph_.layer(k).terms;
    for (int t = 0; t < count_of(terms); ++t) {
      kernels.outer_product({terms[t].map.pattern<T>(), rows, domain.layers[terms[t].source].live_set(),
                             sweep.trace(terms[t].source).values.data(), gradient.of_term(k, t)});
    }
    if (adjoint.by_lines.empty() || (k == block.layer && block.rows == nullptr)) continue;
    kernels.line_adjoint({{rows.support, rows.lanes, rows.shares, trace.nu.data()},
                          domain.layers[k].curved_index.data(),
                          trace.z.data(),
                          adjoint.by_lines.data()});
  }
}

// From the interval of x to that of z.
template <class T>
void RobustLoss<T>::pull_extents(int k) {
  const LayerState<T>& state = engine_.domain.layers[k];
  const Activation& f = *graph_.layer(k).activation;
  const Adjoint& adjoint = adjoints_[k];
  const Range identity = f.shortcuts.identity;
  for (int slot = 0; slot < state.live; ++slot) {
    const int j = state.neuron[slot];
    const T by_least = (adjoint.by_centre[j] - adjoint.by_radius[j]) / 2;
    const T by_most = (adjoint.by_centre[j] + adjoint.by_radius[j]) / 2;
    const double l = state.lower[j];
    const double u = state.upper[j];
    if (l >= identity.lower && u <= identity.upper) {
      by_lower_[j] = by_least;
      by_upper_[j] = by_most;
      continue;
    }
    const auto at_lower = static_cast<T>(finite_derivative(f, j, l));
    const auto at_upper = static_cast<T>(finite_derivative(f, j, u));
    const bool rises = f.shortcuts.clamps;
    const double least = rises ? l : f.touch(j, 0, l, u, Side::kLower).at;
    const double most = rises ? u : f.touch(j, 0, l, u, Side::kUpper).at;
    const bool point = !(l < u);
    by_lower_[j] = at_lower * ((least == l || point ? by_least : 0) + (most == l && !point ? by_most : 0));
    by_upper_[j] = at_upper * ((most == u || point ? by_most : 0) + (least == u && !point ? by_least : 0));
  }
}

// A line is slope * z + f(t) - slope * t. Its point of contact t moves it only where t is an end.
template <class T>
void RobustLoss<T>::pull_lines(int k) {
  const LayerState<T>& state = engine_.domain.layers[k];
  const Activation& f = *graph_.layer(k).activation;
  for (int index = 0; index < count_of(state.curved); ++index) {
    const int j = state.curved[index];
    const double l = state.lower[j];
    const double u = state.upper[j];
    const auto pull = [&](Side side, double by_slope, double by_intercept) {
      if (by_slope == 0 && by_intercept == 0) return;
      const Slope slope = f.slope(j, l, u, side, method_.rule);
      const double t = f.touch(j, slope.value, l, u, side).at;
      const double by_turn = by_slope - by_intercept * t;
      const double by_contact =
          t == l || t == u ? by_intercept * (finite_derivative(f, j, t) - slope.value) : 0;
      by_lower_[j] += static_cast<T>(by_turn * slope.by_lower + (t == l ? by_contact : 0));
      by_upper_[j] += static_cast<T>(by_turn * slope.by_upper + (t == u ? by_contact : 0));
    };
    const Lines<T> by = adjoints_[k].by_lines[index];
    pull(Side::kLower, by.lower_slope, by.lower_intercept);
    pull(Side::kUpper, by.upper_slope, by.upper_intercept);
  }
}

// Sweeps again for each end that has a gradient: far fewer than were swept, and nothing had to be kept.
template <class T>
void RobustLoss<T>::pull_swept_ends(int k, Gradient<T>& gradient) {
  const LayerState<T>& state = engine_.domain.layers[k];
  if (!method_.sweep_neurons && engine_.domain.region.is_box()) return;
  const auto by = [&](int end) -> T& { return (is_upper(end) ? by_upper_ : by_lower_)[neuron_of(end)]; };
  chosen_.clear();
  for (int end = 0; end < count_of(state.swept); ++end) {
    if (state.swept[end] != 0 && by(end) != 0) chosen_.push_back(end);
  }
  const std::span<const int> boundaries = engine_.blocks_of(k, chosen_);
  for (int index = 0; index + 1 < count_of(boundaries); ++index) {
    const RowBlock block{k, {chosen_.data() + boundaries[index], chosen_.data() + boundaries[index + 1]}};
    Shares shares{};
    for (int lane = 0; lane < count_of(block.members); ++lane) {
      const int end = block.members[lane];
      shares[lane] = (is_upper(end) ? -1 : 1) * std::exchange(by(end), T{0});
    }
    to_input_.backward(engine_.domain, block, {.record = true});
    pull_sweep(to_input_, block, shares, gradient);
  }
}

// An end that the layer's promise gave depends on nothing.
template <class T>
void RobustLoss<T>::pull_promise(int k) {
  const Range promise = graph_.layer(k).promise;
  if (promise.lower == -kInfinity && promise.upper == kInfinity) return;
  const LayerState<T>& state = engine_.domain.layers[k];
  for (int j = 0; j < graph_.layer(k).size(); ++j) {
    if (state.lower[j] <= promise.lower) by_lower_[j] = 0;
    if (state.upper[j] >= promise.upper) by_upper_[j] = 0;
  }
}

// A product enters a row as lambda (c_y x + c_x y - c_x c_y) - |lambda| r_x r_y
// + t |lambda| r_y (x - c_x) + t lambda r_x (y - c_y), for a tilt t that is constant nearly everywhere.
template <class T>
void RobustLoss<T>::pull_planes(int k, Sweep<T>& sweep, const Shares& shares) {
  const Products<T> p = sweep.products(k);
  const int lanes = sweep.lanes();
  for (int side = 0; side < 2; ++side) {
    const int source = graph_.layer(k).terms[side].source;
    const Factor<T>& own = side == 0 ? p.left : p.right;
    const Factor<T>& other = side == 0 ? p.right : p.left;
    for (int row = 0; has_adjoint(source) && row < p.rows.count; ++row) {
      const T* const lambda = p.coefficients + offset(p.rows.slot[row], lanes);
      for (int entry = 0; entry < p.length; ++entry) {
        const int pair = p.rows.neuron[row] * p.length + entry;
        const int y = other.neuron[pair];
        if (other.live.rank[y + 1] == other.live.rank[y]) continue;
        const T* const values = other.block + offset(other.live.rank[y], lanes);
        T by_centre = 0;
        T by_radius = 0;
        const Tilts<T> tilts =
            first_tilts(p.left.extents[p.left.neuron[pair]], p.right.extents[p.right.neuron[pair]]);
        for (int lane = 0; lane < lanes; ++lane) {
          const T plain = shares[lane] * lambda[lane];
          const T size = shares[lane] * std::abs(lambda[lane]);
          const T tilt = lambda[lane] > 0 ? tilts.if_positive : tilts.if_negative;
          const T deviation = values[lane] - other.extents[y].centre;
          by_centre += plain * deviation - tilt * (side == 0 ? size : plain) * other.extents[y].radius;
          by_radius += tilt * (side == 0 ? plain : size) * deviation - size * other.extents[y].radius;
        }
        adjoints_[source].by_centre[own.neuron[pair]] += by_centre;
        adjoints_[source].by_radius[own.neuron[pair]] += by_radius;
      }
    }
  }
}

// Each end of a product is attained at a corner of its factors' box.
template <class T>
void RobustLoss<T>::pull_corners(int k, Gradient<T>& gradient) {
  const Layer& layer = graph_.layer(k);
  const auto& [length, left, right] = layer.factors.value();
  const std::array sources{layer.terms[0].source, layer.terms[1].source};
  for (int j = 0; j < layer.size(); ++j) gradient.of_bias(k)[j] += by_lower_[j] + by_upper_[j];
  for (int pair = 0; pair < count_of(left); ++pair) {
    const std::array neurons{left[pair], right[pair]};
    // Bit `side` of a corner says whether that factor is at its upper end.
    const auto end = [&](int corner, int side) {
      const Range x = engine_.domain.layers[sources[side]].ends_of_x[neurons[side]];
      return (corner >> side) % 2 == 1 ? x.upper : x.lower;
    };
    const auto pull = [&](int corner, T by) {
      for (int side = 0; side < 2; ++side) {
        if (!has_adjoint(sources[side])) continue;
        const auto by_end = static_cast<T>(by * end(corner, 1 - side));
        adjoints_[sources[side]].by_centre[neurons[side]] += by_end;
        adjoints_[sources[side]].by_radius[neurons[side]] += (corner >> side) % 2 == 1 ? by_end : -by_end;
      }
    };
    const auto [least, most] =
        std::ranges::minmax({0, 1, 2, 3}, {}, [&](int corner) { return end(corner, 0) * end(corner, 1); });
    pull(least, by_lower_[pair / length]);
    pull(most, by_upper_[pair / length]);
  }
}

template <class T>
void RobustLoss<T>::pull_maximum(const Maximum& maximum) {
  if (!has_adjoint(maximum.source)) return;
  Adjoint& source = adjoints_[maximum.source];
  for (int j = 0; j < count_of(maximum.first); ++j) {
    const Range a = engine_.domain.range_of_x(maximum.source, maximum.first[j]);
    const Range b = engine_.domain.range_of_x(maximum.source, maximum.second[j]);
    const int gave_lower = a.lower >= b.lower ? maximum.first[j] : maximum.second[j];
    const int gave_upper = a.upper >= b.upper ? maximum.first[j] : maximum.second[j];
    source.by_centre[gave_lower] += by_lower_[j];
    source.by_radius[gave_lower] -= by_lower_[j];
    source.by_centre[gave_upper] += by_upper_[j];
    source.by_radius[gave_upper] += by_upper_[j];
  }
}

template <class T>
void RobustLoss<T>::pull_interval_step(int k, Gradient<T>& gradient) {
  const Domain<T>& domain = engine_.domain;
  const Layer& layer = graph_.layer(k);
  // From here on the two arrays hold the gradients by centre and radius.
  T* const by_centre = by_lower_.data();
  T* const by_radius = by_upper_.data();
  T* const by_bias = gradient.of_bias(k);
  const int size = layer.size();
  for (int j = 0; j < size; ++j) {
    const T by_lower = by_centre[j];
    const T by_upper = by_radius[j];
    by_centre[j] = by_upper + by_lower;
    by_radius[j] = by_upper - by_lower;
    by_bias[j] += by_upper + by_lower;
  }
  chosen_.resize(size);
  int count = 0;
  for (int j = 0; j < size; ++j) {
    chosen_[count] = j;
    count += static_cast<int>(std::abs(by_centre[j]) + std::abs(by_radius[j]) != 0);
  }
  for (int t = 0; t < count_of(layer.terms); ++t) {
    const int source = layer.terms[t].source;
    const auto& matrix = domain.weights().layers[k].terms[t];
    domain.kernels().gradients.interval_adjoint({
        .pattern = layer.terms[t].map.pattern<T>(),
        .weights = matrix.rows.data(),
        .transposed = matrix.transposed.data(),
        .count = count,
        .neuron = chosen_.data(),
        .by_centre = by_centre,
        .by_radius = by_radius,
        .live = domain.layers[source].live_set(),
        .inputs = domain.layers[source].extents.data(),
        .gradient = gradient.of_term(k, t),
        .by_input_centre = has_adjoint(source) ? adjoints_[source].by_centre.data() : nullptr,
        .by_input_radius = has_adjoint(source) ? adjoints_[source].by_radius.data() : nullptr,
    });
  }
}

template class RobustLoss<float>;
template class RobustLoss<double>;

}  // namespace outerbound
