#include "train/batch_sweep.h"

#include <algorithm>
#include <numeric>

#include "graph/slices.h"
#include "kernels/dispatch.h"

namespace outerbound {
namespace {

// Every row's coefficients are kept for the gradient, which at this number take 128 MB for 16 samples.
constexpr double kMostCoefficients = 1 << 21;

template <class T>
T lower_slope(T upper_slope) {
  return upper_slope > T{0.5} ? 1 : 0;
}

}  // namespace

template <class T>
BatchSweep<T>::BatchSweep(const Graph& graph, const Weights<T>& weights, const IntervalBatch<T>& batch)
    : graph_(graph),
      weights_(weights),
      batch_(batch),
      kernels_(kernels<T>()),
      rivals_(graph.output_size() - 1),
      suits_graph_(batch.last() < graph.last() && rivals_ * graph.neuron_count() <= kMostCoefficients),
      layers_(graph.last() + 1),
      by_intervals_(batch.last() + 1) {
  int widest = 0;
  for (int k = 0; k <= graph.last(); ++k) {
    widest = std::max(widest, graph.layer(k).size());
    if (k > batch.last() && graph.layer(k).stops_folding()) suits_graph_ = false;
  }
  counting_.resize(padded(widest));
  std::iota(counting_.begin(), counting_.end(), 0);
}

template <class T>
Live BatchSweep<T>::live(int k) const {
  return k <= batch_.last() ? batch_.layer(k).live_set() : Live{counting_.data(), counting_.data()};
}

template <class T>
Support BatchSweep<T>::support(int k) const {
  return {live(k).rank[graph_.layer(k).size()], live(k).neuron, counting_.data()};
}

template <class T>
Product<T> BatchSweep<T>::product(int k, int term, T* outputs, T* inputs) const {
  const Term& own = graph_.layer(k).terms[term];
  return {.pattern = own.map.pattern<T>(),
          .weights = weights_.layers[k].terms[term].rows.data(),
          .rows = support(k),
          .outputs = outputs,
          .live = live(own.source),
          .inputs = inputs};
}

template <class T>
bool BatchSweep<T>::relax(int count) {
  const int width = batch_.width();
  std::ptrdiff_t balance = 0;  // of live and dead lanes
  for (int k = 1; k <= batch_.last(); ++k) {
    if (!bends(k)) continue;
    const Support rows = support(k);
    T* slope = scratch(layers_[k].slope, size(k));
    T* intercept = scratch(layers_[k].intercept, size(k));
    for (int slot = 0; slot < rows.count; ++slot, slope += width, intercept += width) {
      const T* const ends = &batch_.layer(k).ends[2 * offset(rows.neuron[slot], width)];
      int alive = 0;
      for (int lane = 0; lane < width; ++lane) {
        const T lower = std::min(ends[lane], T{0});
        const T upper = std::max(ends[width + lane], T{0});
        slope[lane] = upper / std::max(upper - lower, std::numeric_limits<T>::min());
        intercept[lane] = -slope[lane] * lower;
        alive += static_cast<int>(upper > 0) & static_cast<int>(lane < count);
      }
      balance += 2 * alive - width;
    }
  }
  return balance > 0;
}

template <class T>
void BatchSweep<T>::backward(std::span<const std::int64_t> labels, double* margins) {
  const int width = batch_.width();
  for (int k = 0; k <= graph_.last(); ++k) scratch(layers_[k].coefficients, rivals_ * size(k));
  for (int row = 0; row < rivals_; ++row) {
    for (int k = 0; k <= graph_.last(); ++k) std::fill_n(coefficients(k, row), size(k), T{0});
    for (int lane = 0; lane < count_of(labels); ++lane) {
      coefficients(graph_.last(), row)[offset(labels[lane], width) + lane] = 1;
      coefficients(graph_.last(), row)[offset(row < labels[lane] ? row : row + 1, width) + lane] = -1;
    }
    PerLane totals{};
    for (int k = graph_.last(); k > 0; --k) {
      cross(k, coefficients(k, row), totals);
      for (int t = 0; t < count_of(graph_.layer(k).terms); ++t) {
        const Term& term = graph_.layer(k).terms[t];
        scatter_in_slices(block().scatter,
                          product(k, t, coefficients(k, row), coefficients(term.source, row)),
                          term.map.inputs);
      }
    }
    concretise(coefficients(0, row), totals);
    for (int lane = 0; lane < count_of(labels); ++lane) margins[offset(lane, rivals_) + row] = totals[lane];
  }
}

// Turns nu into lambda in place.
template <class T>
void BatchSweep<T>::cross(int k, T* nu, PerLane& totals) const {
  const int width = batch_.width();
  const Support rows = support(k);
  const bool is_bent = bends(k);
  PerLane sums{};
  for (int slot = 0; slot < rows.count; ++slot, nu += width) {
    if (is_bent) {
      const T* const slope = &layers_[k].slope[offset(slot, width)];
      const T* const intercept = &layers_[k].intercept[offset(slot, width)];
#pragma omp simd
      for (int lane = 0; lane < width; ++lane) {
        const T negative = nu[lane] < 0 ? nu[lane] : T{0};
        sums[lane] += negative * intercept[lane];
        nu[lane] = negative * slope[lane] + (nu[lane] - negative) * lower_slope(slope[lane]);
      }
    }
    const T bias = weights_.layers[k].bias[rows.neuron[slot]];
#pragma omp simd
    for (int lane = 0; lane < width; ++lane) sums[lane] += nu[lane] * bias;
  }
  for (int lane = 0; lane < width; ++lane) totals[lane] += sums[lane];
}

template <class T>
void BatchSweep<T>::concretise(const T* nu, PerLane& totals) const {
  const int width = batch_.width();
  for (std::ptrdiff_t first = 0, end = size(0); first < end; first += width) {
    const T* const x = &batch_.layer(0).extents[2 * first];
    for (int lane = 0; lane < width; ++lane)
      totals[lane] += nu[first + lane] * x[lane] - std::abs(nu[first + lane]) * x[width + lane];
  }
}

template <class T>
void BatchSweep<T>::minimise(const T* nu) {
  const int width = batch_.width();
  T* const values = scratch(layers_[0].values, size(0));
  for (std::ptrdiff_t first = 0, end = size(0); first < end; first += width) {
    const T* const x = &batch_.layer(0).extents[2 * first];
    for (int lane = 0; lane < width; ++lane) {
      const T sign = (nu[first + lane] > 0 ? T{1} : T{0}) - (nu[first + lane] < 0 ? T{1} : T{0});
      values[first + lane] = x[lane] - sign * x[width + lane];
    }
  }
}

template <class T>
void BatchSweep<T>::pull(std::span<const double> by_margins, Gradient<T>& gradient) {
  for (int k = 1; k <= batch_.last(); ++k) by_intervals_[k].assign(bends(k) ? 2 * size(k) : 0, 0);
  for (int row = 0; row < rivals_; ++row) {
    PerLane shares{};
    for (int lane = 0; lane < count_of(by_margins) / rivals_; ++lane)
      shares[lane] = static_cast<T>(by_margins[offset(lane, rivals_) + row]);
    minimise(coefficients(0, row));
    for (int k = 1; k <= graph_.last(); ++k) {
      const SharedBlock<T> rows{support(k), batch_.width(), shares.data(), coefficients(k, row)};
      T* const z = scratch(layers_[k].values, size(k));
      block().fill(rows.support, weights_.layers[k].bias.data(), z);
      kernels_.gradients.sum_lanes(rows, gradient.of_bias(k), nullptr);
      for (int t = 0; t < count_of(graph_.layer(k).terms); ++t) {
        const Product<T> p = product(k, t, z, layers_[graph_.layer(k).terms[t].source].values.data());
        kernels_.gradients.outer_product({p.pattern, rows, p.live, p.inputs, gradient.of_term(k, t)});
        gather_in_slices(block().gather, p);
      }
      if (bends(k)) follow(k, rows.coefficients, shares);
    }
  }
  for (int k = 1; k <= batch_.last(); ++k) {
    if (bends(k)) pull_lines(k);
  }
}

// Turns z into x on the lines that the row chose. Where that is the upper one, it sums lambda and lambda z.
template <class T>
void BatchSweep<T>::follow(int k, const T* lambda, const PerLane& shares) {
  const int width = batch_.width();
  State& state = layers_[k];
  for (std::ptrdiff_t first = 0, end = size(k); first < end; first += width) {
    const T* const slope = &state.slope[first];
    const T* const intercept = &state.intercept[first];
    T* const z = &state.values[first];
    T* const sums = &by_intervals_[k][2 * first];
#pragma omp simd
    for (int lane = 0; lane < width; ++lane) {
      const T negative = lambda[first + lane] < 0 ? lambda[first + lane] : T{0};
      const T on_upper = slope[lane] * z[lane] + intercept[lane];
      const T on_lower = lower_slope(slope[lane]) * z[lane];
      sums[lane] += shares[lane] * negative;
      sums[width + lane] += shares[lane] * negative * z[lane];
      z[lane] = negative < 0 ? on_upper : on_lower;
    }
  }
}

// The upper line is u (z - l) / (u - l), and lambda already holds its slope.
template <class T>
void BatchSweep<T>::pull_lines(int k) {
  const int width = batch_.width();
  const Support rows = support(k);
  for (int slot = 0; slot < rows.count; ++slot) {
    const T* const ends = &batch_.layer(k).ends[2 * offset(rows.neuron[slot], width)];
    T* const sums = &by_intervals_[k][2 * offset(slot, width)];
    for (int lane = 0; lane < width; ++lane) {
      const T l = ends[lane];
      const T u = ends[width + lane];
      const T by_lower = (sums[width + lane] - sums[lane] * u) / (u - l);
      const T by_upper = (sums[width + lane] - sums[lane] * l) / u * (-l / (u - l));
      const bool is_unstable = std::min(-l, u) > 0;
      sums[lane] = is_unstable ? by_upper + by_lower : 0;
      sums[width + lane] = is_unstable ? by_upper - by_lower : 0;
    }
  }
}

template class BatchSweep<float>;
template class BatchSweep<double>;

}  // namespace outerbound
