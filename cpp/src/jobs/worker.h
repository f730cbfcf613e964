// One thread's state in a job, and each method as the passes of the engine that make it up.
#pragma once

#include <algorithm>
#include <memory>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"
#include "bounds/interval_batch.h"
#include "jobs/budget.h"

namespace outerbound {

inline void check_fit(const Graph& graph, const Regions& regions) {
  require(regions.first.size == graph.input_size(), "the region does not fit the network's input");
}

template <class T>
class Worker {
 public:
  Worker(const Graph& graph, const JobOptions& options, Control& control, const Budget& budget)
      : engine(graph, graph.weights<T>(), control, budget.for_engine()),
        options_(options),
        control_(control) {}

  void start(const Regions& regions, std::int64_t sample, Deadline deadline, bool with_planes = false) {
    regions.read(sample, engine.domain.region);
    engine.domain.start();
    begin(deadline, with_planes);
  }

  // The method ibp, for a sample whose first layers a batch has bounded.
  void finish_intervals(const IntervalBatch<T>& batch, int sample) {
    batch.hand_over(sample, engine.domain);
    begin({}, false);
    engine.bound_neurons(kIbp, batch.last() + 1);
    engine.bound_rows(rows, members, kIbp, bounds);
  }

  // Bounds the neurons, and then `members`; with a finite goal, only those not yet above it.
  void run(std::string_view name, double goal = kInfinity, bool every_neuron = false) {
    Method method = name == "lp" ? kAlphaCrown : method_named(name);
    method.every_neuron = every_neuron;
    if (method.output_steps > 0) {
      if (options_.steps >= 0) {
        method.neuron_steps =
            (options_.steps * method.neuron_steps + method.output_steps - 1) / method.output_steps;
        method.output_steps = options_.steps;
      }
      // Tighter neurons can still make a worse first guess at the slopes, so crown's own result is kept.
      pass({.output_steps = goal < kInfinity ? method.output_steps : 0}, goal);
      if (goal < kInfinity && !optimise_what_matters(method, goal)) return;
    }
    if (goal == kInfinity || !members.empty()) pass(method, goal);
    if (name == "lp") solve_rows();
  }

  void pass(const Method& method, double goal = kInfinity) {
    engine.bound_neurons(method);
    engine.bound_rows(rows, members, method, bounds, goal);
    std::erase_if(members, [&](int row) { return bounds.lower[row] > goal; });
  }

  Engine<T> engine;
  Rows rows;
  RowBounds bounds;
  std::vector<int> members;

 private:
  void begin(Deadline deadline, bool with_planes) {
    engine.deadline = deadline;
    engine.capped = false;
    engine.spent = 0;
    bounds.reset(rows.count(), engine.domain.graph().input_size(), with_planes);
    members.resize(rows.count());
    std::iota(members.begin(), members.end(), 0);
  }

  // Returns whether that came near enough to the goal for the other neurons to be worth their steps.
  bool optimise_what_matters(Method method, double goal) {
    if (members.empty()) return false;
    const double before = std::ranges::min(bounds.lower);
    method.focused = true;
    engine.focus(rows, members);
    pass(method, goal);
    const double after = std::ranges::min(bounds.lower);
    return after + (after - before) / 2 > goal;
  }

  void solve_rows() {
    require(static_cast<bool>(options_.solver), "the method lp needs a solver");
    if (members.empty() || engine.domain.overflowed || engine.deadline.passed()) return;
    const auto [program, outputs, curved, equations] = relaxation_of(engine.domain);
    const LpSession solve = options_.solver(program);
    for (const int row : members) {
      control_.check();
      if (engine.deadline.passed()) return;
      std::vector<double> cost(program.lower.size());
      for (const auto [output, weight] : rows[row]) {
        if (outputs[output] >= 0) cost[outputs[output]] = weight;
      }
      const double bound = checked_minimum(program, cost, solve(cost, engine.deadline.remaining()));
      if (bound < kInfinity) bounds.lower[row] = std::max(bounds.lower[row], bound);
    }
  }

  const JobOptions& options_;
  Control& control_;
};

// Calls task(sample, workers) for every sample, where workers.get<T>() is the calling thread's own.
class Workers {
 public:
  Workers(const Graph& graph, const JobOptions& options, Control& control, const Budget& budget)
      : graph_(graph), options_(options), control_(control), budget_(budget) {}

  bool in_double() const { return budget_.in_double; }

  template <class T>
  Worker<T>& get() {
    auto& worker = std::get<std::unique_ptr<Worker<T>>>(workers_);
    if (!worker) worker = std::make_unique<Worker<T>>(graph_, options_, control_, budget_);
    return *worker;
  }

 private:
  const Graph& graph_;
  const JobOptions& options_;
  Control& control_;
  const Budget& budget_;
  std::tuple<std::unique_ptr<Worker<float>>, std::unique_ptr<Worker<double>>> workers_;
};

template <class Function>
void for_each_sample(const Graph& graph, std::int64_t samples, const JobOptions& options, Budget budget,
                     Control& control, Function task) {
  budget.share_threads(samples);
  const int teams = budget.teams;
  std::vector<Workers> workers;
  workers.reserve(teams);
  for (int team = 0; team < teams; ++team) workers.emplace_back(graph, options, control, budget);
  parallel_for(samples, teams, control, [&](std::int64_t sample, int team) { task(sample, workers[team]); });
}

}  // namespace outerbound
