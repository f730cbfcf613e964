#include "attack/chords.h"

#include <algorithm>
#include <array>

namespace outerbound {

void Chords::bound(std::span<const Feasible* const> boxes, Control& control) {
  lower_.clear();
  upper_.clear();
  for (const Feasible* box : boxes) {
    lower_.insert(lower_.end(), box->lower().begin(), box->lower().end());
    upper_.insert(upper_.end(), box->upper().begin(), box->upper().end());
  }
  const int inputs = graph_.input_size();
  const Regions regions{count_of(boxes), {lower_.data(), true, inputs}, {upper_.data(), true, inputs}};
  intervals_.bound(regions, 0, count_of(boxes), control);
}

void Chords::blend(std::span<const float> shares, Evaluator<float>& evaluator) const {
  const int lanes = evaluator.lanes();
  std::array<float, kMaxLanes> own{};
  for (int lane = 0; lane < count_of(shares); ++lane) own[lane] = intervals_.serves(lane) ? shares[lane] : 0;
  for (int k = 1; k <= intervals_.last(); ++k) {
    if (!graph_.layer(k).activation->is_relu()) continue;
    const IntervalBatch<float>::State& state = intervals_.layer(k);
    for (const int j : std::span(state.neuron).first(state.live())) {
      const float* const ends = &state.ends[2 * offset(j, lanes)];
      float* const derivatives = evaluator.derivatives(k) + offset(j, lanes);
#pragma omp simd
      for (int lane = 0; lane < lanes; ++lane) {
        const float lower = ends[lane];
        const float upper = ends[lanes + lane];
        const float way = upper / (upper - lower) - derivatives[lane];
        derivatives[lane] += std::min({own[lane], -lower, upper}) > 0 ? own[lane] * way : 0;
      }
    }
  }
}

}  // namespace outerbound
