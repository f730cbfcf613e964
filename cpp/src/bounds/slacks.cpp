#include "bounds/slacks.h"

#include <algorithm>

namespace outerbound {
namespace {

// Any entry may be left out. Those under this share of the mean cost more time than they are worth.
constexpr double kLeastRise = 0.3;
// Between these, no product of the kernel underflows unless a lane's own weight is tiny.
constexpr double kSmallest = 0x1p-40;
constexpr double kLargest = 0x1p40;
constexpr std::int64_t kMostEntries = 1 << 25;
// A checker shares the inputs out by the same rule, but may differ in a close call.
constexpr double kShareForProof = 0.99;

// The piece that is scale * end + intercept, where the end is z or -z.
template <class T>
SlackPiece<T> piece_of(const EndPlanes::Plane& plane, double scale, double intercept) {
  const double least = scale * plane.least + intercept;
  // This also covers the rounding of the scale, and of the kernel's product with a lane's weight.
  const double error = gamma<T>(8) * (std::abs(scale * plane.least) + std::abs(intercept)) + kTiny<T>;
  return {plane.entries.data(), count_of(plane.entries), below<T>(step_down(scale)), below<T>(least - error)};
}

}  // namespace

EndPlanes::EndPlanes(const Graph& graph, const Region& box, bool for_proof)
    : planes_(graph.last() + 1), for_proof_(for_proof) {
  for (int k = 1; k <= graph.last(); ++k) {
    if (graph.layer(k).activation->is_relu()) planes_[k].resize(offset(graph.layer(k).size(), 2));
  }
  for (int i = 0; i < graph.input_size(); ++i) {
    const double width = std::clamp(step_down(box.upper[i] - box.lower[i]), 0.0, kLargest);
    std::get<0>(widths_).push_back(below<float>(width));
    std::get<1>(widths_).push_back(width);
  }
}

void EndPlanes::clear() {
  for (std::vector<Plane>& layer : planes_) std::ranges::fill(layer, Plane{});
  entries_ = 0;
}

bool EndPlanes::covers(int k, int j, double slope) const {
  return serves(k) && !plane(k, lower_end(j)).entries.empty() && !plane(k, upper_end(j)).entries.empty() &&
         std::min(slope, 1 - slope) >= 0x1p-20;
}

template <class T>
bool EndPlanes::take(int k, int end, const Sweep<T>& sweep, int lane) {
  const typename Sweep<T>::Trace& input = sweep.trace(0);
  if (!serves(k) || !(sweep.bound(lane) > -kInfinity) || entries_ > kMostEntries) return false;
  if (for_proof_ && planes_[k][end].least > -kInfinity) return false;
  const auto rise_at = [&](int n) {
    return input.coefficients[offset(input.slot[n], sweep.lanes()) + lane] *
           widths<double>()[input.neuron[n]];
  };
  double total = 0;
  int reached = 0;
  for (int n = 0; n < input.count; ++n) {
    total += std::abs(rise_at(n));
    reached += static_cast<int>(rise_at(n) != 0);
  }
  Plane& plane = planes_[k][end];
  entries_ -= count_of(plane.entries);
  plane.least = sweep.bound(lane);
  plane.entries.clear();
  plane.entries.reserve(reached + 1);
  const double least = std::max(kLeastRise * total / std::max(reached, 1), kSmallest);
  for (int n = 0; n < input.count; ++n) {
    const double rise = std::min(std::abs(rise_at(n)), kLargest) * (1 - 0x1p-22);
    if (rise >= least)
      plane.entries.push_back(
          {2 * input.neuron[n] + static_cast<int>(rise_at(n) < 0), static_cast<float>(rise)});
  }
  if (plane.entries.size() % 2 == 1) plane.entries.push_back({plane.entries.back().place, 0});
  entries_ += count_of(plane.entries);
  return true;
}

template <class T>
void SlackBound<T>::compute(const Domain<T>& domain, const EndPlanes& planes, const Sweep<T>& sweep, int top,
                            int rounds) {
  lanes_ = sweep.lanes();
  slacks_.clear();
  places_.resize(top + 1);
  for (int k = 1; k <= top; ++k) {
    const LayerState<T>& state = domain.layers[k];
    const Support bent = sweep.trace(k).bent();
    const T* const strides = sweep.lane_lines() != nullptr ? sweep.lane_lines()[k].stride : nullptr;
    places_[k].assign(state.curved.size(), -1);
    for (int n = 0; planes.serves(k) && n < bent.count; ++n) {
      const int curved = state.curved_index[bent.slot[n]];
      const EndPlanes::Plane& under = planes.plane(k, lower_end(bent.neuron[n]));
      const EndPlanes::Plane& over = planes.plane(k, upper_end(bent.neuron[n]));
      const Lines<T> lines = state.lines[bent.slot[n]];
      const double slope = lines.upper_slope;
      if (curved < 0 || !planes.covers(k, bent.neuron[n], slope)) continue;
      // Part of the stored intercept has paid for the sweep's rounding.
      const double intercept = lines.upper_intercept * (1 - 2 * domain.sum_gamma());
      places_[k][curved] = count_of(slacks_);
      slacks_.push_back({{piece_of<T>(under, slope, intercept), piece_of<T>(over, 1 - slope, intercept)},
                         &sweep.trace(k).nu[offset(curved, lanes_)],
                         strides != nullptr ? strides + offset(curved, lanes_) : nullptr});
    }
  }

  const int count = count_of(slacks_);
  const int inputs = domain.graph().input_size();
  // The kernel leaves the shares zero, and reads no demand that it has not cleared.
  if (const std::ptrdiff_t size = 2 * offset(inputs, lanes_); count > 0 && std::ssize(shares_) < size) {
    shares_.assign(size, 0);
    demands_.assign(size, 0);
  }
  const double error = std::min(gamma<T>(2.0 * std::max(count, inputs) + 16), 1.0);
  if (count > 0) {
    sweep.kernels().keep_slack({.count = count,
                                .slacks = slacks_.data(),
                                .inputs = sweep.trace(0).support(),
                                .coefficients = sweep.trace(0).coefficients.data(),
                                .widths = planes.widths<T>(),
                                .rounds = rounds,
                                .shrink = below<T>(1 - error),
                                .least_demand = above<T>(count * kLargest * kTiny<T>),
                                .shares = shares_.data(),
                                .demands = demands_.data(),
                                .asked = scratch(asked_, 2 * offset(count, lanes_)),
                                .kept = scratch(kept_, offset(count, lanes_))});
  }
  std::array<double, kMaxLanes> totals{};
  for (int n = 0; n < count; ++n) {
    for (int lane = 0; lane < lanes_; ++lane) totals[lane] += kept_[offset(n, lanes_) + lane];
  }
  for (int lane = 0; lane < lanes_; ++lane) {
    const double gain =
        totals[lane] * (1 - error) * (planes.for_proof() ? kShareForProof : 1) - count * kTiny<T>;
    bounds_[lane] = std::max(sweep.bound(lane), below<double>(step_down(sweep.bound(lane) + gain)));
  }
}

template bool EndPlanes::take(int, int, const Sweep<float>&, int);
template bool EndPlanes::take(int, int, const Sweep<double>&, int);
template class SlackBound<float>;
template class SlackBound<double>;

}  // namespace outerbound
