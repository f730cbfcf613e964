#include "train/batch_adjoint.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "graph/slices.h"

namespace outerbound {

template <class T>
BatchAdjoint<T>::BatchAdjoint(const Graph& graph, const Weights<T>& weights, const IntervalBatch<T>& batch)
    : graph_(graph), weights_(weights), batch_(batch), gradients_(batch.last() + 1) {
  int widest = 0;
  for (int k = 0; k <= batch.last(); ++k) widest = std::max(widest, graph.layer(k).size());
  counting_.resize(widest);
  std::iota(counting_.begin(), counting_.end(), 0);
}

template <class T>
void BatchAdjoint<T>::begin() {
  for (int k = 1; k <= batch_.last(); ++k) {
    const std::ptrdiff_t size = offset(batch_.layer(k).live(), 2 * batch_.width());
    std::fill_n(scratch(gradients_[k], size), size, T{0});
  }
}

template <class T>
void BatchAdjoint<T>::add(int k, int sample, const T* by_centre, const T* by_radius) {
  const typename IntervalBatch<T>::State& state = batch_.layer(k);
  const int width = batch_.width();
  for (int slot = 0; slot < state.live(); ++slot) {
    T* const own = &gradients_[k][2 * offset(slot, width) + sample];
    own[0] += by_centre[state.neuron[slot]];
    own[width] += by_radius[state.neuron[slot]];
  }
}

// Dead neurons have bounds too, so the layer's gradients move from its live slots to all its neurons.
template <class T>
Support BatchAdjoint<T>::pull_watch(const Watch& watch, std::int64_t first, int count, Support live) {
  const int width = batch_.width();
  by_neuron_.assign(2 * offset(watch.size, width), 0);
  for (int slot = 0; slot < live.count; ++slot) {
    std::copy_n(&gradients_[watch.layer][2 * offset(slot, width)], 2 * width,
                &by_neuron_[2 * offset(live.neuron[slot], width)]);
  }
  watch.pull(first, count, bounds(watch.layer),
             [sums = by_neuron_.data(), width](int j, int lane, T by_lower, T by_upper) {
               sums[2 * offset(j, width) + lane] += by_upper + by_lower;
               sums[2 * offset(j, width) + width + lane] += by_upper - by_lower;
             });
  gradients_[watch.layer].swap(by_neuron_);
  return {watch.size, counting_.data(), counting_.data()};
}

// With centre = W c + b and radius = |W| r, the gradient by W has a part from each half of a block.
template <class T>
void BatchAdjoint<T>::pull(std::int64_t first, int count, std::span<const Watch> watches,
                           std::span<const Buffer<T>> by_z, Gradient<T>& gradient) {
  const int width = batch_.width();
  for (int k = batch_.last(); k > 0; --k) {
    const Layer& layer = graph_.layer(k);
    const typename IntervalBatch<T>::State& state = batch_.layer(k);
    Support live{state.live(), state.neuron.data(), counting_.data()};
    if (!layer.activation->is_identity())
      batch_.kernels().pull_rectifier(live, state.ends.data(), gradients_[k].data());
    if (!by_z.empty()) std::ranges::transform(by_z[k], gradients_[k], gradients_[k].begin(), std::plus{});
    for (const Watch& watch : watches) {
      if (watch.layer == k && watch.pulls()) live = pull_watch(watch, first, count, live);
    }
    T* const own = gradients_[k].data();
    gradient.add_to_bias(k, live, 2 * width, count, own);
    for (int t = 0; t < count_of(layer.terms); ++t) {
      const int from = layer.terms[t].source;
      const Pattern pattern = layer.terms[t].map.pattern<T>();
      const typename Weights<T>::Matrix& matrix = weights_.layers[k].terms[t];
      const Live inputs = batch_.layer(from).live_set();
      gradient.postpone(k, t, live, 2 * width, own, inputs, batch_.layer(from).extents.data(),
                        matrix.transposed.data());
      if (from == 0) continue;
      scatter_in_slices<T>(batch_.kernels().scatter,
                           {pattern, matrix.rows.data(), live, own, inputs, gradients_[from].data()},
                           graph_.layer(from).size());
    }
  }
}

template class BatchAdjoint<float>;
template class BatchAdjoint<double>;

}  // namespace outerbound
