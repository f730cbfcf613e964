#include "train/batch_loss.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/helpers.h"
#include "bounds/cross_entropy.h"

namespace outerbound {
namespace {

// At most a block, and fewer where the samples go one by one and so gain nothing from each other.
template <class T>
int chunk_size(const Batch& batch) {
  const int points = std::min(32, kernels<T>().max_vectors * kernels<T>().vector_lanes);
  if (batch.regions == nullptr) return points;
  if (batch.method.sweep_neurons) return std::min(8, points);
  return std::min(batch.method.sweep_outputs ? 16 : 32, IntervalBatch<T>::max_samples());
}

// Late in a run most samples have almost no gradient, which still costs as much as any other. Below
// this loss a sample's gradient is taken with a chance in proportion, and enlarged to make up for it.
constexpr double kThinnedLoss = 0.1;

double robust_share(const Batch& batch, std::int64_t sample) {
  if (batch.draws == nullptr) return batch.robust_share;
  const double chance = std::min(batch.robust_loss[sample] / kThinnedLoss, 1.0);
  return batch.draws[sample] < chance ? batch.robust_share / chance : 0;
}

bool watches_after(const Batch& batch, int layer) {
  return std::ranges::any_of(batch.watches, [&](const Watch& watch) { return watch.layer > layer; });
}

}  // namespace

template <class T>
BatchLoss<T>::BatchLoss(const Graph& graph, std::span<const std::int64_t> places, std::int64_t size,
                        std::vector<Normalisation> normalisations, int threads)
    : graph_(graph),
      trained_(graph, places, size, std::move(normalisations), threads),
      workers_(threads),
      total_(graph) {
  require(graph.output_size() > 1, "training needs a classifier with at least two outputs");
}

template <class T>
void BatchLoss<T>::evaluate(const Batch& batch, Control& control) {
  const std::int64_t count = std::ssize(batch.labels);
  require(
      std::ranges::all_of(batch.labels, [&](std::int64_t y) { return y >= 0 && y < graph_.output_size(); }),
      "a label is out of range");
  require(batch.method.output_steps == 0, "optimised slopes cannot be trained on");
  const std::int64_t size = chunk_size<T>(batch);
  const std::int64_t chunks = (count + size - 1) / size;
  const auto run = [&](std::int64_t chunk, std::int64_t worker) {
    if (!workers_[worker]) workers_[worker] = std::make_unique<Worker>(graph_, weights(), control);
    workers_[worker]->robust.follow(control);
    const std::int64_t first = chunk * size;
    run_chunk(batch, first, static_cast<int>(std::min(size, count - first)), *workers_[worker], control);
  };
  const int threads = count_of(workers_);
  if (!batch.with_gradient && chunks > threads) return parallel_for(chunks, threads, control, run);
  try {
    for (std::int64_t done = 0; done < chunks; done += threads) {
      std::vector<Gradient<T>*> wave(std::min<std::int64_t>(threads, chunks - done));
      run_with_helpers(count_of(wave), threads, control, [&](std::int64_t index) {
        run(done + index, index);
        wave[index] = &workers_[index]->gradient;
      });
      total_.collect(wave, threads, control);
    }
  } catch (...) {
    discard();
    throw;
  }
}

template <class T>
void BatchLoss<T>::take_gradient(std::span<const double> parameters, std::span<double> gradient,
                                 double* by_points, Control& control) {
  try {
    trained_.pull(total_, parameters, gradient, by_points, control);
  } catch (...) {
    discard();
    throw;
  }
}

// After an interruption the gradients hold partial sums.
template <class T>
void BatchLoss<T>::discard() {
  for (std::unique_ptr<Worker>& worker : workers_) worker.reset();
  total_.clear();
}

template <class T>
void BatchLoss<T>::run_chunk(const Batch& batch, std::int64_t first, int count, Worker& worker,
                             Control& control) {
  if (batch.points != nullptr) {
    worker.plain.evaluate(*batch.points, first, batch.labels.subspan(first, count), batch.plain_loss + first,
                          batch.correct + first);
    if (batch.with_gradient && batch.plain_share != 0)
      worker.plain.add_gradient(batch.plain_share, worker.gradient);
  }
  if (batch.regions != nullptr) run_robust(batch, first, count, worker, control);
}

// The samples share an interval pass, unless one of them overflows and would spoil its sums.
template <class T>
void BatchLoss<T>::run_robust(const Batch& batch, std::int64_t first, int count, Worker& worker,
                              Control& control) {
  IntervalBatch<T>& intervals = worker.intervals;
  const bool sweeps = batch.method.sweep_outputs;
  bool together = !batch.method.sweep_neurons && batch.regions->norm == kInfinity && intervals.last() > 0 &&
                  batch.by_boxes == nullptr;
  if (sweeps) {
    together = together && batch.with_gradient && batch.draws != nullptr && batch.by_margins == nullptr &&
               worker.sweep.suits_graph() && !watches_after(batch, intervals.last());
  }
  if (together) intervals.bound(*batch.regions, first, count, control);
  for (int lane = 0; lane < count; ++lane) together = together && intervals.serves(lane);
  together = together && (!sweeps || worker.sweep.relax(count));
  if (!together) return run_samples(batch, first, count, false, worker, control);

  for (const Watch& watch : batch.watches) {
    if (watch.layer <= intervals.last()) watch.read(first, count, worker.adjoint.bounds(watch.layer));
  }
  if (batch.with_gradient) worker.adjoint.begin();
  sweeps ? run_sweep(batch, first, count, worker) : run_samples(batch, first, count, true, worker, control);
  if (!batch.with_gradient) return;
  worker.adjoint.pull(first, count, batch.watches,
                      sweeps ? worker.sweep.by_intervals() : std::span<const Buffer<T>>{}, worker.gradient);
}

template <class T>
void BatchLoss<T>::run_sweep(const Batch& batch, std::int64_t first, int count, Worker& worker) {
  const int rivals = graph_.output_size() - 1;
  worker.sweep.backward(batch.labels.subspan(first, count), batch.margins + first * rivals);
  std::vector<double> by_margins(offset(count, rivals));
  for (int lane = 0; lane < count; ++lane) {
    const std::int64_t sample = first + lane;
    const std::span<const double> margins(batch.margins + sample * rivals, rivals);
    batch.robust_loss[sample] = worst_cross_entropy(margins);
    pull_cross_entropy(margins, robust_share(batch, sample),
                       {&by_margins[offset(lane, rivals)], margins.size()});
  }
  worker.sweep.pull(by_margins, worker.gradient);
}

// If they are `together`, the samples go on from the batch's last layer.
template <class T>
void BatchLoss<T>::run_samples(const Batch& batch, std::int64_t first, int count, bool together,
                               Worker& worker, Control& control) {
  const IntervalBatch<T>& intervals = worker.intervals;
  const int batched = together ? intervals.last() : 0;
  const int rivals = graph_.output_size() - 1;
  for (int lane = 0; lane < count; ++lane) {
    control.check();
    const std::int64_t sample = first + lane;
    const auto label = static_cast<int>(batch.labels[sample]);
    const double loss = together ? worker.robust.evaluate(intervals, lane, label)
                                 : worker.robust.evaluate(*batch.regions, sample, label, batch.method);
    batch.robust_loss[sample] = loss;
    std::ranges::copy(worker.robust.margins(), batch.margins + sample * rivals);
    for (const Watch& watch : batch.watches) {
      if (watch.layer > batched) watch.read(sample, 1, worker.robust.bounds(watch.layer));
    }
    if (!batch.with_gradient || !std::isfinite(loss)) continue;
    const double share = robust_share(batch, sample);
    if (share == 0 && batch.by_margins == nullptr && !watches_after(batch, batched)) continue;
    const std::span<const double> by_margins = batch.by_margins != nullptr
                                                   ? std::span(batch.by_margins + sample * rivals, rivals)
                                                   : worker.robust.by_margins(share);
    double* const by_box =
        batch.by_boxes != nullptr ? batch.by_boxes + 2 * sample * graph_.input_size() : nullptr;
    worker.robust.add_gradient({by_margins, batch.watches, sample, by_box}, worker.gradient);
    if (together) worker.robust.hand_back(intervals, lane, worker.adjoint);
  }
}

template class BatchLoss<float>;
template class BatchLoss<double>;

}  // namespace outerbound
