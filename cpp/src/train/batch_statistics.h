// The statistics of a clean batch for its normalisations, and the gradient that flows through them.
//
// A layer's statistics depend on those before it, so the whole batch moves one layer at a time. Sums are
// taken block by block and in order, so they do not depend on the number of threads.
#pragma once

#include <array>
#include <optional>

#include "base/control.h"
#include "bounds/region.h"
#include "kernels/dispatch.h"
#include "train/gradient.h"
#include "train/normalisation.h"

namespace outerbound {

// A layer's numbers without its normalisation: each term's rows, and then the bias.
template <class T>
using Numbers = std::vector<Buffer<T>>;

template <class T>
class BatchStatistics {
 public:
  // `numbers` and `normalisations` have an entry for each layer.
  BatchStatistics(const Graph& graph, std::span<const Numbers<T>> numbers,
                  std::span<std::optional<Normalisation>> normalisations, int threads);

  // Writes the statistics of those that follow the batch into the parameters.
  void measure(const Regions& points, std::span<double> parameters, Control& control);
  // Given the channels' derivatives at fixed statistics, completes them, and adds the gradient by the numbers
  // without normalisation. `by_points` is (sample, input), or null.
  void pull(Gradient<T>& gradient, double* by_points, Control& control);

 private:
  // Arrays are (neuron, lane). `sums` is z before its normalisation.
  struct State {
    Buffer<T> sums, values, derivatives, gradients;
    Buffer<int> neuron, rank;  // after a ReLU, those that some point makes positive
  };
  struct Block {
    int points = 0;
    std::vector<State> layers;
    std::vector<double> totals;  // two sums, as (channel, sum, lane)
  };

  void sum(int k, Block& block);
  void activate(int k, Block& block);
  void pull_activation(int k, Block& block);
  void pull_normalisation(int k, Block& block);
  std::array<double, 2> total(int channel) const;
  Product<T> product(int k, int term, const Block& block, T* outputs, T* inputs) const;
  Support everything(int k) const { return {graph_.layer(k).size(), counting_.data(), counting_.data()}; }
  template <class Function>
  void for_each_block(Control& control, const Function& function);

  const Graph& graph_;
  std::span<const Numbers<T>> numbers_;
  std::span<std::optional<Normalisation>> normalisations_;
  const Kernels<T>& kernels_;
  int threads_, lanes_;
  int last_ = 0;  // that follows the batch
  double points_ = 0;
  std::vector<Block> blocks_;
  std::vector<int> counting_;
  Gradient<T> gradient_;
};

}  // namespace outerbound
