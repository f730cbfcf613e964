// A batch's interval pass in reverse: from gradients by its intervals to those by the weights, which are
// matrix products over the samples.
#pragma once

#include <vector>

#include "bounds/interval_batch.h"
#include "train/gradient.h"
#include "train/watch.h"

namespace outerbound {

template <class T>
class BatchAdjoint {
 public:
  // The batch must keep its ends.
  BatchAdjoint(const Graph& graph, const Weights<T>& weights, const IntervalBatch<T>& batch);

  // Zeroes all gradients, once the batch is bounded.
  void begin();
  // Adds to one sample's gradient by the centres and radii of layer k's x, both given by neuron.
  void add(int k, int sample, const T* by_centre, const T* by_radius);
  // Adds to the gradient by the weights, which is to be collected before the next batch. The batch must
  // serve all its samples, [first, first + count). `by_z` is empty, or as BatchSweep::by_intervals.
  void pull(std::int64_t first, int count, std::span<const Watch> watches, std::span<const Buffer<T>> by_z,
            Gradient<T>& gradient);
  NeuronBounds<T> bounds(int k) const {
    const T* const lower = batch_.layer(k).ends.data();
    return {lower, lower + batch_.width(), offset(2, batch_.width())};
  }

 private:
  Support pull_watch(const Watch& watch, std::int64_t first, int count, Support live);

  const Graph& graph_;
  const Weights<T>& weights_;
  const IntervalBatch<T>& batch_;
  std::vector<Buffer<T>> gradients_;  // like the batch's extents
  Buffer<T> by_neuron_;
  std::vector<int> counting_;
};

}  // namespace outerbound
