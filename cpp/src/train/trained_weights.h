// From a vector of parameters to the kernels' weights, and from the gradient by those back to the vector.
#pragma once

#include "train/batch_statistics.h"

namespace outerbound {

template <class T>
class TrainedWeights {
 public:
  // A graph's numbers are counted layer by layer: each term's weights as given, and then the bias.
  // Number i of the graph is entry places[i] of a vector of `size` parameters; several may share one.
  TrainedWeights(const Graph& graph, std::span<const std::int64_t> places, std::int64_t size,
                 std::vector<Normalisation> normalisations, int threads);

  // The normalisations of the layers `following` take the statistics of the points, and write them into
  // the parameters. The others read theirs from there.
  void set(std::span<double> parameters, const Regions* points, std::span<const int> following,
           Control& control);
  // Fills the gradient by the same parameters, and clears `by_weights`. `by_points` may be null.
  void pull(Gradient<T>& by_weights, std::span<const double> parameters, std::span<double> gradient,
            double* by_points, Control& control);

  const Weights<T>& weights() const { return weights_; }
  std::int64_t points() const { return points_; }

 private:
  // The rows of a matrix that make one vector of its transposed copy. Where a stencil has a single output
  // both layouts are the same, and the strip is all its weights, as rows of one.
  struct Strip {
    int layer, term;
    std::ptrdiff_t first, transposed;  // its first weight in each layout
    int rows, width;
    int stride;                    // of the transposed copy
    bool shares_places = false;    // with another weight, so that threads could collide
    std::vector<double> by_scale;  // by row, under a normalisation
  };

  void check(const Normalisation& norm) const;
  void cut_strips(int k, int term);
  void find_shared_places();
  std::span<const std::uint32_t> places_of(const Strip& strip) const;
  Channel* channel_of(const Strip& strip, int row);
  void fold(const Strip& strip);
  void fold_bias(int k, std::span<const double> parameters);
  void pull_numbers(Gradient<T>& by_weights, bool folded, std::span<const double> parameters,
                    std::span<double> gradient, Control& control);
  void pull_strip(Strip& strip, const T* by_matrix, bool folded, Buffer<T>& room, std::span<double> gradient);

  const Graph& graph_;
  const Kernels<T>& kernels_;
  Weights<T> weights_;
  std::int64_t size_, points_ = 0;
  int threads_;
  // By layer, like the next two. They have the layout of the numbers.
  std::vector<std::vector<std::vector<std::uint32_t>>> places_;
  std::vector<Numbers<T>> numbers_;
  std::vector<std::optional<Normalisation>> normalisations_;
  std::vector<Strip> strips_;
  std::vector<Buffer<T>> rooms_;  // by thread
  BatchStatistics<T> statistics_;
};

}  // namespace outerbound
