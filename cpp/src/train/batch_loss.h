// A batch's loss and gradient, for weights that change from call to call.
//
// Samples are summed in chunks that depend on the batch alone, and the chunks in order, so the result
// does not depend on the number of threads.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "train/batch_sweep.h"
#include "train/plain_loss.h"
#include "train/robust_loss.h"
#include "train/trained_weights.h"

namespace outerbound {

// The loss is the sum over samples of plain_share * plain loss + robust_share * robust loss, plus any
// function of the margins and the neurons' bounds whose derivatives are given.
struct Batch {
  std::span<const std::int64_t> labels;
  const Samples* points = nullptr;   // if null, there is no plain loss
  const Regions* regions = nullptr;  // if null, there is no robust loss
  Method method;
  bool with_gradient = false;
  double plain_share = 0, robust_share = 0;
  // If given, one number in [0, 1) per sample, with which the robust gradient is thinned without bias.
  // The margins may then leave out the rounding terms.
  const double* draws = nullptr;
  const double* by_margins = nullptr;  // if given, they take the robust loss's place
  std::span<const Watch> watches;
  // By sample.
  double *plain_loss = nullptr, *robust_loss = nullptr;
  bool* correct = nullptr;
  double* margins = nullptr;
  double* by_boxes = nullptr;  // as (sample, end, input), or null
};

template <class T>
class BatchLoss {
 public:
  BatchLoss(const Graph& graph, std::span<const std::int64_t> places, std::int64_t size,
            std::vector<Normalisation> normalisations, int threads);

  // The gradients of several calls add up. A sample whose bound is infinite adds none.
  void evaluate(const Batch& batch, Control& control);
  // Moves that sum out; see TrainedWeights::pull.
  void take_gradient(std::span<const double> parameters, std::span<double> gradient, double* by_points,
                     Control& control);

  const Graph& graph() const { return graph_; }
  TrainedWeights<T>& trained() { return trained_; }
  const Weights<T>& weights() const { return trained_.weights(); }

 private:
  struct Worker {
    Worker(const Graph& graph, const Weights<T>& weights, Control& control)
        : plain(graph, weights),
          robust(graph, weights, control),
          intervals(graph, weights, true),
          adjoint(graph, weights, intervals),
          sweep(graph, weights, intervals),
          gradient(graph) {}

    PlainLoss<T> plain;
    RobustLoss<T> robust;
    IntervalBatch<T> intervals;
    BatchAdjoint<T> adjoint;
    BatchSweep<T> sweep;
    Gradient<T> gradient;
  };

  void run_chunk(const Batch& batch, std::int64_t first, int count, Worker& worker, Control& control);
  void run_robust(const Batch& batch, std::int64_t first, int count, Worker& worker, Control& control);
  void run_sweep(const Batch& batch, std::int64_t first, int count, Worker& worker);
  void run_samples(const Batch& batch, std::int64_t first, int count, bool together, Worker& worker,
                   Control& control);
  void discard();

  const Graph& graph_;
  TrainedWeights<T> trained_;
  std::vector<std::unique_ptr<Worker>> workers_;
  Gradient<T> total_;
};

}  // namespace outerbound
