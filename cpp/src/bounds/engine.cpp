#include "bounds/engine.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/parallel.h"

namespace outerbound {
namespace {

// From a long first stride down to a fiftieth of it, however many steps there are.
double slope_rate(int step, int steps) {
  const double first = 0.6;
  const double last = std::min(0.2, 1.0 / steps);
  return first * std::pow(last / first, step / std::max(steps - 1.0, 1.0));
}

}  // namespace

Effort effort_of(std::string_view method) {
  if (method == "ibp") return kIbp;
  if (method == "crown-ibp") return kCrownIbp;
  if (method == "wong-kolter") return kWongKolter;
  if (method == "crown") return kCrown;
  if (method == "alpha-crown") return kAlphaCrown;
  throw InputError("unknown method '" + std::string(method) +
                   "'; choose from ibp, crown-ibp, wong-kolter, crown, alpha-crown");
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
    : domain(graph, weights, options.rigorous), control_(control) {
  for (int thread = 0; thread < options.threads; ++thread)
    workspaces_.push_back({Sweep<T>(graph), Duals<T>(graph)});
}

template <class T>
void Engine<T>::reserve(const Effort& effort) {
  const bool optimises = effort.neuron_steps + effort.output_steps > 0;
  for (Workspace& workspace : workspaces_) {
    workspace.sweep.reserve(max_lanes(), optimises);
    if (optimises) workspace.duals.reserve(domain.graph(), max_lanes());
  }
  for (int k = 1; k <= domain.graph().last(); ++k) {
    for (std::vector<int>* list : {&ends_, &boundaries_})
      list->reserve(offset(domain.graph().layer(k).size() + 1, 2));
  }
}

template <class T>
void Engine<T>::bound_neurons(const Effort& effort, int first_layer) {
  for (int k = first_layer; k <= domain.graph().last(); ++k) bound_layer(k, effort);
}

template <class T>
void Engine<T>::bound_layer(int k, const Effort& effort) {
  control_.check();
  domain.interval_step(k);
  choose_ends(k, effort);
  const std::span<const int> boundaries = blocks_of(k, ends_);
  const int steps = curved_before(k) ? effort.neuron_steps : 0;
  LayerState<T>& state = domain.layers[k];
  for (int i = 0; effort.sweeps_alone && i < count_of(ends_); ++i) {
    state.lower[neuron_of(ends_[i])] = -std::numeric_limits<T>::infinity();
    state.upper[neuron_of(ends_[i])] = std::numeric_limits<T>::infinity();
  }
  const auto bound_block = [&](std::int64_t index, int thread) {
    if (deadline.passed()) return;
    const std::span<const int> ends(ends_.data() + boundaries[index], ends_.data() + boundaries[index + 1]);
    optimise(workspaces_[thread], {k, ends}, steps, [&](const Sweep<T>& sweep) {
      for (int lane = 0; lane < count_of(ends); ++lane) {
        const T bound = below<T>(sweep.bound(lane));
        const int j = neuron_of(ends[lane]);
        const bool better = is_upper(ends[lane]) ? -bound < state.upper[j] : bound > state.lower[j];
        if (!better) continue;
        is_upper(ends[lane]) ? state.upper[j] = -bound : state.lower[j] = bound;
        state.swept[ends[lane]] = 1;
      }
      return false;
    });
  };
  if (!ends_.empty()) parallel_for(count_of(boundaries) - 1, count_of(workspaces_), control_, bound_block);
  domain.relax(k, effort.sweep_outputs ? std::optional(effort.rule) : std::nullopt);
}

// Only a neuron that the interval step leaves curved is worth a sweep. An interval step knows nothing
// of a ball, though, so there the first activation's neurons all get one, whatever the method.
template <class T>
void Engine<T>::choose_ends(int k, const Effort& effort) {
  const Layer& layer = domain.graph().layer(k);
  const Traits& traits = domain.graph().traits(k);
  const Activation& f = *layer.activation;
  const LayerState<T>& state = domain.layers[k];
  const bool box = domain.region.is_box();
  const bool first_of_ball = !box && traits.affine_in_input;
  ends_.clear();
  if (box && traits.exact_on_boxes) return;
  if (!effort.sweep_neurons && !first_of_ball) return;
  if (f.is_identity() && !effort.every_neuron) return;
  const Range identity = f.shortcuts.identity;
  for (int j = 0; j < layer.size(); ++j) {
    const double l = state.lower[j];
    const double u = state.upper[j];
    const bool live = u > f.shortcuts.zero_up_to;
    const bool maybe_curved = live & ((l < identity.lower) | (u > identity.upper));
    if (effort.every_neuron || (first_of_ball && live) || (maybe_curved && !f.is_straight(j, l, u))) {
      ends_.push_back(lower_end(j));
      ends_.push_back(upper_end(j));
    }
  }
}

// A wide block makes better use of the kernels, but rows from distant positions widen its window.
template <class T>
std::span<const int> Engine<T>::blocks_of(int k, std::span<const int> ends) {
  constexpr std::array<double, 4> kCostByVectors{1.5, 2.3, 3.15, 4};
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
    for (int vectors = 1; vectors <= domain.kernels().max_vectors; ++vectors) {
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
  return std::any_of(domain.layers.begin(), domain.layers.begin() + k,
                     [](const LayerState<T>& layer) { return !layer.curved.empty(); });
}

// Every sweep is rigorous, so `report` sees each one and keeps the best; it returns whether to stop.
template <class T>
template <class Report>
void Engine<T>::optimise(Workspace& workspace, const RowBlock& block, int steps, Report report) {
  auto& [sweep, duals] = workspace;
  sweep.backward(domain, block, {.record = steps > 0});
  for (int step = 0; !report(sweep) && step < steps && !deadline.passed(); ++step) {
    control_.check();
    sweep.adjoint();
    if (step == 0) duals.reset(domain, block.top(), sweep);
    duals.ascend(sweep, slope_rate(step, steps));
    sweep.backward(domain, block, {.lane_lines = duals.lines()});
  }
}

template <class T>
void Engine<T>::bound_rows(const Rows& rows, std::span<const int> members, const Effort& effort,
                           RowBounds& bounds, double goal) {
  const int last = domain.graph().last();
  const int inputs = domain.graph().input_size();
  const int steps = curved_before(last + 1) ? effort.output_steps : 0;
  const auto bound_block = [&](std::int64_t index, int thread) {
    const std::span<const int> rest = members.subspan(index * max_lanes());
    const RowBlock block{last, rest.first(std::min(count_of(rest), max_lanes())), &rows};
    bool is_plane = false;
    const auto report = [&](const Sweep<T>& sweep) {
      bool reached = true;
      for (int lane = 0; lane < count_of(block.members); ++lane) {
        const int row = block.members[lane];
        if (sweep.bound(lane) > bounds.lower[row]) {
          bounds.lower[row] = sweep.bound(lane);
          bounds.rounding[row] = sweep.rounding(lane);
        }
        if (is_plane && sweep.bound(lane) > bounds.plane_lower[row]) {
          bounds.plane_lower[row] = sweep.bound(lane);
          bounds.intercepts[row] =
              sweep.plane(lane, std::span(bounds.slopes).subspan(offset(row, inputs), inputs));
        }
        reached &= bounds.lower[row] > goal;
      }
      return reached;
    };
    // Folding the rows into the last affine layers is the whole of ibp, and a floor under the others.
    if (effort.sweep_neurons || !effort.sweep_outputs) {
      workspaces_[thread].sweep.backward(domain, block, {.stop_at_activations = true});
      report(workspaces_[thread].sweep);
    }
    is_plane = bounds.has_planes();
    if (effort.sweep_outputs) optimise(workspaces_[thread], block, steps, report);
  };
  parallel_for((count_of(members) + max_lanes() - 1) / max_lanes(), count_of(workspaces_), control_,
               bound_block);
}

template class Engine<float>;
template class Engine<double>;

}  // namespace outerbound
