#include "bounds/dual_points.h"

#include <algorithm>

namespace outerbound {

DualLog::DualLog(const Graph& graph, int row_count, bool with_end_planes)
    : ends(graph.last() + 1), end_planes(graph.last() + 1), rows(row_count), planes(row_count) {
  for (int k = 1; k <= graph.last(); ++k) {
    if (!graph.layer(k).activation->is_identity()) ends[k].resize(offset(graph.layer(k).size(), 2));
    if (with_end_planes) end_planes[k].resize(ends[k].size());
  }
}

void DualLog::clear() {
  for (std::vector<Leaves>& layer : ends) {
    for (Leaves& leaves : layer) leaves.clear();
  }
}

template <class T>
std::shared_ptr<const SharedLines> shared_lines(const Domain<T>& domain, int top, const EndPlanes* planes,
                                                const Sweep<T>* sweep) {
  auto lines = std::make_shared<SharedLines>();
  int most = 0;
  for (int k = 1; k <= top; ++k)
    most += sweep != nullptr ? sweep->trace(k).bent_count : count_of(domain.layers[k].curved);
  lines->entries.reserve(most);
  for (int k = 1; k <= top; ++k) {
    const LayerState<T>& state = domain.layers[k];
    const auto add = [&](int j) {
      const int slot = state.rank[j];
      lines->entries.push_back({{k, j},
                                state.curved_index[slot],
                                static_cast<std::uint16_t>(state.lines[slot].upper_slope * kUpperSlopeSteps),
                                static_cast<std::uint8_t>(state.lines[slot].lower_slope * kLowerSlopeSteps),
                                planes != nullptr && planes->covers(k, j, state.lines[slot].upper_slope)});
    };
    if (sweep == nullptr) {
      std::ranges::for_each(state.curved, add);
    } else {
      std::for_each_n(sweep->trace(k).bent_neuron.begin(), sweep->trace(k).bent_count, add);
    }
  }
  return lines;
}

template <class T>
void take_slopes(DualPoint& dual, const std::shared_ptr<const SharedLines>& lines, const Sweep<T>& sweep,
                 int lane, bool counts_slack) {
  if (dual.lines != lines) dual.lines = lines;
  dual.counts_slack = counts_slack;
  const LaneLines<T>* const own = sweep.lane_lines();
  dual.lower_slopes.resize(own != nullptr ? lines->entries.size() : 0);
  const SharedLines::Entry* entry = lines->entries.data();
  const int lanes = sweep.lanes();
  for (std::uint8_t& slope : dual.lower_slopes) {
    const auto [neuron, curved, upper, shared, has_slack] = *entry++;
    slope = curved < 0 ? shared
                       : static_cast<std::uint8_t>(
                             own[neuron.layer].lower_slope[offset(curved, lanes) + lane] * kLowerSlopeSteps);
  }
}

template std::shared_ptr<const SharedLines> shared_lines(const Domain<float>&, int, const EndPlanes*,
                                                         const Sweep<float>*);
template std::shared_ptr<const SharedLines> shared_lines(const Domain<double>&, int, const EndPlanes*,
                                                         const Sweep<double>*);
template void take_slopes(DualPoint&, const std::shared_ptr<const SharedLines>&, const Sweep<float>&, int,
                          bool);
template void take_slopes(DualPoint&, const std::shared_ptr<const SharedLines>&, const Sweep<double>&, int,
                          bool);

}  // namespace outerbound
