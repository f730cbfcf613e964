#include "bounds/engine.h"

#include <algorithm>
#include <iterator>
#include <string>

#include "base/error.h"
#include "base/parallel.h"

namespace outerbound {
namespace {

// Of an allowance: how much of what is left one layer's neurons may take, and how much the rows get besides.
constexpr double kShareOfLayer = 0.7;
constexpr double kShareOfRows = 0.05;

// From a long first stride down to a fiftieth of it, however many steps there are.
double slope_rate(int step, int steps) {
  const double first = 0.6;
  const double last = std::min(0.2, 1.0 / steps);
  return first * std::pow(last / first, step / std::max(steps - 1.0, 1.0));
}

}  // namespace

Method method_named(std::string_view name) {
  if (name == "ibp") return kIbp;
  if (name == "crown-ibp") return kCrownIbp;
  if (name == "forward") return kForward;
  if (name == "wong-kolter") return kWongKolter;
  if (name == "crown") return kCrown;
  if (name == "alpha-crown") return kAlphaCrown;
  throw InputError("unknown method '" + std::string(name) +
                   "'; choose from ibp, crown-ibp, forward, wong-kolter, crown, alpha-crown");
}

void RowBounds::reset(int rows, int inputs, bool with_planes) {
  lower.assign(rows, -kInfinity);
  rounding.assign(rows, 0);
  slopes.assign(with_planes ? offset(rows, inputs) : 0, 0);
  intercepts.assign(with_planes ? rows : 0, -kInfinity);
  plane_lower = intercepts;
}

template <class T>
Engine<T>::Engine(const Graph& graph, const Weights<T>& weights, Control& control, EngineOptions options)
    : domain(graph, weights, options.rigorous), control_(&control), options_(options) {
  options_.max_vectors = std::min(options.max_vectors, domain.kernels().max_vectors);
  domain.short_slopes = options.log != nullptr;
  options_.filters &= options.log == nullptr;
  for (int thread = 0; thread < options.threads; ++thread)
    workspaces_.push_back({Sweep<T>(graph), Duals<T>(graph)});
}

template <class T>
void Engine<T>::reserve(const Method& method) {
  const bool optimises = method.neuron_steps + method.output_steps > 0;
  for (Workspace& workspace : workspaces_) {
    workspace.sweep.reserve(max_lanes(), optimises);
    if (optimises) workspace.duals.reserve(domain.graph(), max_lanes());
  }
  for (int k = 1; k <= domain.graph().last(); ++k) {
    scratch(candidates_, padded(domain.graph().layer(k).size()));
    for (std::vector<int>* list : {&ends_, &upper_ends_, &boundaries_})
      list->reserve(offset(domain.graph().layer(k).size() + 1, 2));
  }
}

template <class T>
void Engine<T>::bound_neurons(const Method& method, int first_layer) {
  // A budget does not count the planes' memory.
  const bool has_budget = options_.plan != nullptr && options_.plan->cap < kInfinity;
  const bool may_filter = method.sweep_neurons && !method.sweeps_alone && options_.filters && !has_budget;
  const bool with_planes =
      first_layer == 1 && (method.planes_forward || (may_filter && forward_.pays(domain)));
  if (with_planes) forward_.start(domain);
  for (int k = first_layer; k <= domain.graph().last(); ++k) bound_layer(k, method, with_planes);
}

template <class T>
void Engine<T>::bound_layer(int k, const Method& method, bool with_planes) {
  control_->check();
  domain.interval_step(k);
  if (with_planes) forward_.narrow(domain, k);
  choose_ends(k, method);
  const Reach reach = fit_to_plan(k);
  const int steps =
      ends_.empty() || reach.floor > 0
          ? 0
          : affordable_steps(k, method.neuron_steps, count_of(ends_) * reach.per_row, cap_of_layer());
  LayerState<T>& state = domain.layers[k];
  for (int i = 0; method.sweeps_alone && i < count_of(ends_); ++i) {
    state.lower[neuron_of(ends_[i])] = -std::numeric_limits<T>::infinity();
    state.upper[neuron_of(ends_[i])] = std::numeric_limits<T>::infinity();
  }
  const int rounds = reach.floor == 0 ? slack_rounds(method) : 0;
  // With parallel lines, the rows of a neuron's two ends stay each other's negatives, and share a lane.
  const bool mirrored = steps == 0 && rounds == 0 && !domain.graph().layer(k).factors &&
                        std::ranges::all_of(std::span(domain.layers).first(k), &LayerState<T>::parallel);
  const SweepOptions<T> options{.floor = reach.floor,
                                .bounds_only = steps == 0 && rounds == 0,
                                .mirrored = mirrored,
                                .record = rounds > 0};
  // A neuron that its upper end shows to be dead needs no lower one. Two passes would spread the rows of a
  // convolution's blocks over wider windows, though.
  const bool has_windows = domain.graph().traits(k).reach < 1;
  if (mirrored) {
    std::erase_if(ends_, is_upper);
  } else if (!method.every_neuron && !has_windows && count_of(ends_) > max_lanes()) {
    const double zero_up_to = domain.graph().layer(k).activation->shortcuts.zero_up_to;
    upper_ends_.clear();
    std::ranges::copy_if(ends_, std::back_inserter(upper_ends_), is_upper);
    std::erase_if(ends_, is_upper);
    sweep_ends(k, upper_ends_, options, steps, reach.per_row, rounds);
    std::erase_if(ends_, [&](int end) { return state.upper[neuron_of(end)] <= zero_up_to; });
  }
  sweep_ends(k, ends_, options, steps, reach.per_row, rounds);
  domain.relax(k, method.sweep_outputs ? std::optional(method.rule) : std::nullopt);
  if (with_planes) forward_.relax(domain, k);
}

template <class T>
void Engine<T>::sweep_ends(int k, std::span<const int> all, const SweepOptions<T>& options, int steps,
                           double per_row, int slack_rounds) {
  if (all.empty()) return;
  const double per_end = per_row * (1 + 2 * steps);
  spent += count_of(all) * per_end;
  const std::span<const int> boundaries = blocks_of(k, all);
  LayerState<T>& state = domain.layers[k];
  const auto bound_block = [&](std::int64_t index, int thread) {
    const std::span<const int> ends(all.data() + boundaries[index], all.data() + boundaries[index + 1]);
    if (per_end > 0) control_->advance(progress_for(count_of(ends) * per_end));
    if (deadline.passed()) return;
    std::shared_ptr<const SharedLines> lines;
    const auto keep = [&](const Sweep<T>& sweep) {
      if (options_.log != nullptr && !lines) lines = shared_lines(domain, k - 1, options_.end_planes, &sweep);
      for (int side = 0; side <= static_cast<int>(options.mirrored); ++side) {
        const int count = count_of(ends);
        std::array<T, kMaxLanes> bounds;
        for (int lane = 0; lane < count; ++lane) bounds[lane] = below<T>(sweep.bound(lane, side == 1));
        for (int lane = 0; lines && lane < count; ++lane)
          log_end(k, ends[lane] + side, bounds[lane], sweep, lane, lines, false);
        for (int lane = 0; lane < count; ++lane) {
          const int end = ends[lane] + side;
          const T sign = 1 - 2 * static_cast<int>(is_upper(end));
          T& known = (is_upper(end) ? state.upper : state.lower)[neuron_of(end)];
          state.swept[end] |= static_cast<int>(bounds[lane] > sign * known);
          known = sign * std::max(sign * known, bounds[lane]);
        }
      }
      return false;
    };
    auto& [sweep, duals, slack] = workspaces_[thread];
    optimise(workspaces_[thread], {k, ends}, options, steps, keep);
    if (slack_rounds == 0) return;
    slack.compute(domain, *options_.end_planes, sweep, k - 1, slack_rounds);
    for (int lane = 0; lane < count_of(ends); ++lane) {
      if (options_.end_planes->take(k, ends[lane], sweep, lane) && lines)
        take_slopes(options_.log->end_planes[k][ends[lane]], lines, sweep, lane);
      if (lines) log_end(k, ends[lane], slack.bound(lane), sweep, lane, lines, true);
      domain.raise_end(k, ends[lane], slack.bound(lane));
    }
  };
  parallel_for(count_of(boundaries) - 1, count_of(workspaces_), *control_, bound_block);
}

template <class T>
void Engine<T>::log_end(int k, int end, double bound, const Sweep<T>& sweep, int lane,
                        const std::shared_ptr<const SharedLines>& lines, bool counts_slack) {
  const LayerState<T>& state = domain.layers[k];
  if (!(below<T>(bound) > (is_upper(end) ? -state.upper[neuron_of(end)] : state.lower[neuron_of(end)])))
    return;
  Leaves& lemma = options_.log->ends[k][end];
  if (lemma.size() != 1) {
    lemma.clear();
    lemma.emplace_back();
  }
  lemma.front().bound = bound;
  take_slopes(lemma.front(), lines, sweep, lane, counts_slack);
}

// An allowance counts only the products between live neurons, as if those were spread evenly.
template <class T>
double Engine<T>::cost_of_row(int k, int floor) const {
  if (options_.plan == nullptr || !options_.plan->has_limit() || k == 0) return 0;
  const std::vector<double>& costs = options_.plan->layers[k].costs;
  if (options_.plan->allowance == kInfinity) return costs[floor];
  const Graph& graph = domain.graph();
  const auto live_share = [&](int layer) {
    return layer == k ? 1 : 1.0 * domain.layers[layer].live / graph.layer(layer).size();
  };
  double cost = 0;
  for (int layer = k; layer > floor; --layer) {
    double of_sources = 0;
    for (const Term& term : graph.layer(layer).terms)
      of_sources = std::max(of_sources, live_share(term.source));
    cost += (costs[layer - 1] - costs[layer]) * live_share(layer) * of_sources;
  }
  return cost;
}

// A layer leaves some of the allowance to the later ones.
template <class T>
double Engine<T>::cap_of_layer() const {
  if (options_.plan == nullptr) return kInfinity;
  return std::min(options_.plan->cap, kShareOfLayer * (options_.plan->allowance - spent));
}

// Sweeps end on the last anchor. Where even that is too dear, only the widest intervals get one.
template <class T>
typename Engine<T>::Reach Engine<T>::fit_to_plan(int k) {
  if (options_.plan == nullptr || ends_.empty()) return {};
  const int floor = options_.plan->layers[k].floor;
  const double per_row = cost_of_row(k, floor);
  const double cap = cap_of_layer();
  if (count_of(ends_) * per_row > cap) {
    capped = true;
    const LayerState<T>& state = domain.layers[k];
    const auto widest_first = [&](int end) {
      const T width = state.upper[neuron_of(end)] - state.lower[neuron_of(end)];
      return std::pair(std::isnan(width) ? 0 : -width, end);
    };
    std::ranges::sort(ends_, {}, widest_first);
    ends_.resize(2 * static_cast<std::size_t>(cap / (2 * per_row)));
    std::ranges::sort(ends_);
  }
  capped |= floor > 0 && !ends_.empty();
  return {floor, per_row};
}

// A step takes a sweep in each direction, and changes nothing unless a neuron before layer k is curved.
template <class T>
int Engine<T>::affordable_steps(int k, int steps, double per_sweep, double cap) {
  if (steps == 0 || !curved_before(k)) return 0;
  double most = options_.optimises ? steps : 0;
  if (per_sweep > 0) most = std::clamp((cap / per_sweep - 1) / 2, 0.0, most);
  capped |= most < steps;
  return static_cast<int>(most);
}

// A wide block makes better use of the kernels, but rows from distant positions widen its window.
template <class T>
std::span<const int> Engine<T>::blocks_of(int k, std::span<const int> ends) {
  constexpr std::array<double, 4> kCostByVectors{1.9, 2.4, 3.2, 4};
  const std::vector<Term>& terms = domain.graph().layer(k).terms;
  const int height = terms.empty() ? 1 : terms.front().map.height;
  const double positions = static_cast<double>(domain.graph().layer(k).size()) / height;
  const double reach = domain.graph().traits(k).reach;
  const double window = std::max(1.0, reach * std::sqrt(positions));
  boundaries_.assign(1, 0);
  while (boundaries_.back() < count_of(ends)) {
    const int first = boundaries_.back();
    int best_last = 0;
    double least = kInfinity;
    for (int vectors = 1; vectors <= options_.max_vectors; ++vectors) {
      const int last = std::min(count_of(ends), first + vectors * domain.kernels().vector_lanes);
      const int span = neuron_of(ends[last - 1]) / height - neuron_of(ends[first]) / height;
      const double covered = std::min(1.0, reach * reach * (1 + span / window)) + 1e-9;
      const double cost = kCostByVectors[vectors - 1] * covered / (last - first);
      if (cost < least) {
        least = cost;
        best_last = last;
      }
    }
    boundaries_.push_back(best_last);
  }
  return boundaries_;
}

template <class T>
bool Engine<T>::curved_before(int k) const {
  return std::any_of(domain.layers.begin(), domain.layers.begin() + k, [](const LayerState<T>& layer) {
    return !layer.curved.empty() || !layer.remainders.empty();
  });
}

// Every sweep is rigorous, so `report` sees each one and keeps the best; it returns whether to stop.
// Steps need a floor of zero.
template <class T>
template <class Report>
void Engine<T>::optimise(Workspace& workspace, const RowBlock& block, SweepOptions<T> first, int steps,
                         Report report) {
  auto& [sweep, duals, slack] = workspace;
  first.record |= steps > 0;
  sweep.backward(domain, block, first);
  for (int step = 0; !report(sweep) && step < steps && !deadline.passed(); ++step) {
    control_->check();
    sweep.adjoint();
    if (step == 0) duals.reset(domain, block.top(), sweep);
    duals.ascend(sweep, slope_rate(step, steps));
    sweep.backward(domain, block, {.lane_lines = duals.lines()});
  }
}

template <class T>
void Engine<T>::bound_rows(const Rows& rows, std::span<const int> members, const Method& method,
                           RowBounds& bounds, double goal) {
  const int last = domain.graph().last();
  const int inputs = domain.graph().input_size();
  const Plan* const plan = options_.plan;
  const double cap = plan != nullptr ? std::min(plan->cap, kShareOfRows * plan->allowance) : kInfinity;
  const int steps =
      affordable_steps(last + 1, method.output_steps, count_of(members) * cost_of_row(last, 0), cap);
  const auto bound_block = [&](std::int64_t index, int thread) {
    const std::span<const int> rest = members.subspan(index * max_lanes());
    const RowBlock block{last, rest.first(std::min(count_of(rest), max_lanes())), &rows};
    bool is_plane = false;
    bool has_lines = false;
    std::shared_ptr<const SharedLines> lines;
    const auto log = [&](DualPoint& dual, const Sweep<T>& sweep, int lane, bool counts_slack = false) {
      if (!has_lines) return void(dual = {});
      if (!lines) lines = shared_lines(domain, last, options_.end_planes, &sweep);
      take_slopes(dual, lines, sweep, lane, counts_slack);
    };
    const auto report = [&](const Sweep<T>& sweep) {
      bool reached = true;
      for (int lane = 0; lane < count_of(block.members); ++lane) {
        const int row = block.members[lane];
        // A short sweep may give the best bound, but it hides the earlier layers' rounding in their
        // intervals.
        if (sweep.bound(lane) > -kInfinity)
          bounds.rounding[row] = std::max(bounds.rounding[row], sweep.rounding(lane));
        if (options_.log != nullptr && sweep.bound(lane) > std::max(bounds.lower[row], goal))
          log(options_.log->rows[row], sweep, lane);
        bounds.lower[row] = std::max(bounds.lower[row], sweep.bound(lane));
        if (is_plane && sweep.bound(lane) > bounds.plane_lower[row]) {
          if (options_.log != nullptr) log(options_.log->planes[row], sweep, lane);
          bounds.plane_lower[row] = sweep.bound(lane);
          bounds.intercepts[row] =
              sweep.plane(lane, std::span(bounds.slopes).subspan(offset(row, inputs), inputs));
        }
        reached &= bounds.lower[row] > goal;
      }
      return reached;
    };
    // Folding the rows into the last affine layers is the whole of ibp, and a floor under the others.
    workspaces_[thread].sweep.backward(domain, block, {.stop_at_activations = true, .bounds_only = true});
    report(workspaces_[thread].sweep);
    is_plane = bounds.has_planes();
    has_lines = true;
    if (!method.sweep_outputs) return;
    const int rounds = slack_rounds(method);
    auto& [sweep, duals, slack] = workspaces_[thread];
    optimise(workspaces_[thread], block,
             {.bounds_only = steps == 0 && !is_plane && rounds == 0, .record = rounds > 0}, steps, report);
    if (rounds == 0) return;
    slack.compute(domain, *options_.end_planes, sweep, last, rounds);
    for (int lane = 0; lane < count_of(block.members); ++lane) {
      const int row = block.members[lane];
      if (options_.log != nullptr && slack.bound(lane) > std::max(bounds.lower[row], goal))
        log(options_.log->rows[row], sweep, lane, true);
      bounds.lower[row] = std::max(bounds.lower[row], slack.bound(lane));
    }
  };
  parallel_for((count_of(members) + max_lanes() - 1) / max_lanes(), count_of(workspaces_), *control_,
               bound_block);
}

template class Engine<float>;
template class Engine<double>;

}  // namespace outerbound
