#include "search/brancher.h"

#include <algorithm>
#include <numeric>

namespace outerbound {
namespace {

// Multiples of 2^-20 that sum to at most 1, so that the mixed row is exact and no greater than the
// clause's greatest row wherever either is positive.
double quantised(double weight) { return std::floor(weight * 0x1p20) / 0x1p20; }

}  // namespace

template <class T>
Brancher<T>::Brancher(SearchState& search, const Domain<T>& root, BranchingOptions options, int layer,
                      std::shared_ptr<const SharedLines> lines)
    : search_(search),
      root_(root),
      options_(options),
      layer_(layer),
      top_(layer > 0 ? layer - 1 : root.graph().last()),
      sweep_(root.graph()),
      duals_(root.graph()),
      lines_(std::move(lines)),
      mixed_(root.graph().output_size()),
      candidates_(kMaxLanes) {}

template <class T>
std::span<Subdomain<T>> Brancher<T>::expand(std::span<const Subdomain<T>> parents) {
  nodes_.clear();
  if (layer_ == 0) goal_ = search_.goal();
  bool has_root = false;
  for (const Subdomain<T>& parent : parents) {
    if (!parent.slopes) {
      has_root = true;
      nodes_.push_back(parent);
    }
    for (const Branch<T>& half : parent.halves) {
      std::vector<Branch<T>>& branches = nodes_.emplace_back(parent).branches;
      std::erase_if(branches, [&](const Branch<T>& old) {
        return old.split.layer == half.split.layer && old.split.curved == half.split.curved;
      });
      branches.push_back(half);
      if (parent.tree != nullptr) {
        parent.tree->split = {half.split.layer, root_.layers[half.split.layer].curved[half.split.curved]};
        auto& child = parent.tree->halves[half.split.lower < 0 ? 0 : 1];
        child = std::make_unique<SplitTree>();
        nodes_.back().tree = child.get();
      }
      if (search_.options.drop_branches) break;
    }
  }
  search_.domains += count_of(nodes_);
  const int width = root_.kernels().vector_lanes;
  duals_.reset(root_, top_, (count_of(nodes_) + width - 1) / width * width);
  for (int lane = 0; lane < count_of(nodes_); ++lane) {
    Subdomain<T>& node = nodes_[lane];
    node.halves.clear();
    if (node.slopes) duals_.load(lane, *node.slopes);
    for (const auto& [split, entry] : node.branches) duals_.set(lane, split.layer, split.curved, entry);
  }
  has_root ? optimise(options_.root_steps, 0.5, 0.02) : optimise(options_.steps, 0.25, 0.04);
  const auto is_closed = [&](const Subdomain<T>& node) { return node.bound > goal_; };
  has_slack_ = search_.end_planes && !std::ranges::all_of(nodes_, is_closed) && --slack_pause_ < 0;
  if (has_slack_) keep_slack();
  if (std::ranges::all_of(nodes_, is_closed)) return nodes_;

  for (int lane = 0; lane < count_of(nodes_); ++lane) {
    Subdomain<T>& node = nodes_[lane];
    if (node.bound > goal_) continue;
    for (auto& [split, entry] : node.branches) entry = duals_.get(lane, split.layer, split.curved);
    auto slopes = std::make_shared<std::vector<T>>();
    slopes->reserve(node.slopes ? node.slopes->size() : 0);
    duals_.save(lane, *slopes);
    node.slopes = std::move(slopes);
    node.priority = node.bound;
  }
  rank_candidates();
  look_ahead();
  return nodes_;
}

template <class T>
void Brancher<T>::sweep_nodes() {
  search_.control.check();
  members_.clear();
  rows_.clear();
  for (const Subdomain<T>& node : nodes_) {
    members_.push_back(layer_ > 0 ? node.objective : rows_.count());
    if (layer_ > 0) continue;
    const std::vector<int>& clause = search_.problem.clauses[node.objective];
    for (int i = 0; i < count_of(clause); ++i) {
      for (const auto [output, weight] : search_.problem.rows[clause[i]])
        mixed_[output] += quantised(node.mix[i]) * weight;
    }
    for (const int row : clause) {
      for (const auto entry : search_.problem.rows[row])
        rows_.add(entry.output, std::exchange(mixed_[entry.output], 0));
    }
    rows_.end_row();
  }
  const RowBlock block = layer_ > 0 ? RowBlock{layer_, members_} : RowBlock{top_, members_, &rows_};
  sweep_.backward(root_, block, {.lane_lines = duals_.lines()});
}

template <class T>
void Brancher<T>::optimise(int steps, double first_rate, double last_rate) {
  for (int step = 0;; ++step) {
    sweep_nodes();
    bool open = false;
    for (int lane = 0; lane < count_of(nodes_); ++lane) {
      raise(lane, sweep_.bound(lane), false);
      open |= nodes_[lane].bound <= goal_;
    }
    if (!open) return;
    sweep_.adjoint();
    if (step == steps || search_.over()) return;
    const double rate = first_rate * std::pow(last_rate / first_rate, static_cast<double>(step) / steps);
    duals_.ascend(sweep_, rate);
    if (layer_ == 0) remix(rate);
  }
}

template <class T>
void Brancher<T>::keep_slack() {
  slack_.compute(root_, *search_.end_planes, sweep_, top_, tuning::kSlackRounds);
  double closed = 0;
  for (int lane = 0; lane < count_of(nodes_); ++lane) {
    const double gap = goal_ - sweep_.bound(lane);
    closed += gap > 0 ? std::min((slack_.bound(lane) - sweep_.bound(lane)) / gap, 1.0) : tuning::kLeastSlack;
    raise(lane, slack_.bound(lane), true);
  }
  slack_pause_ = closed >= tuning::kLeastSlack * count_of(nodes_) ? 0 : tuning::kBlocksWithoutSlack;
}

// The mix may fall short of 1 by a few of its quanta, which matters only to a negative bound.
template <class T>
void Brancher<T>::raise(int lane, double bound, bool counts_slack) {
  Subdomain<T>& node = nodes_[lane];
  bound -= (node.mix.size() > 1 ? count_of(node.mix) * 0x1p-18 : 0) * std::abs(bound);
  if (node.tree != nullptr) log(lane, bound, counts_slack);
  node.bound = std::max(node.bound, bound);
}

// Any domain may become a leaf of an end's lemma, but of a clause's only one that closes.
template <class T>
void Brancher<T>::log(int lane, double bound, bool counts_slack) {
  const Subdomain<T>& node = nodes_[lane];
  if (!(layer_ > 0 ? bound > node.bound : bound > goal_ && node.bound <= goal_)) return;
  DualPoint& dual = node.tree->dual;
  dual.bound = bound;
  take_slopes(dual, lines_, sweep_, lane, counts_slack);
  dual.multipliers.clear();
  for (const auto& [split, entry] : node.branches) {
    const T value = duals_.lines()[split.layer].multiplier[offset(split.curved, sweep_.lanes()) + lane];
    if (value != 0)
      dual.multipliers.push_back({{split.layer, root_.layers[split.layer].curved[split.curved]}, value});
  }
  if (layer_ > 0) return;
  std::ranges::transform(node.mix, std::back_inserter(dual.weights), quantised);
  search_.spend(bytes_of(dual) + 12.0 * count_of(node.branches));
}

// Shifts each clause's weights towards the rows that are greatest at the relaxation's minimiser.
template <class T>
void Brancher<T>::remix(double rate) {
  const LayerState<T>& last = root_.layers.back();
  const T* const y = sweep_.trace(top_).values.data();
  const Support reached = sweep_.trace(top_).support();
  for (int lane = 0; lane < count_of(nodes_); ++lane) {
    std::vector<double>& mix = nodes_[lane].mix;
    if (mix.size() == 1) continue;
    const auto value_of = [&](int i) {
      double value = 0;
      for (const auto [output, weight] :
           search_.problem.rows[search_.problem.clauses[nodes_[lane].objective][i]]) {
        if (!std::binary_search(reached.neuron, reached.neuron + reached.count, output)) continue;
        value += weight * y[offset(last.rank[output], sweep_.lanes()) + lane];
      }
      return value;
    };
    double mean = 0;
    double spread = kTiny<double>;
    for (int i = 0; i < count_of(mix); ++i) mean += mix[i] * value_of(i);
    for (int i = 0; i < count_of(mix); ++i) spread += mix[i] * std::abs(value_of(i) - mean);
    if (!std::isfinite(spread)) continue;
    for (int i = 0; i < count_of(mix); ++i) {
      mix[i] =
          std::max(mix[i] * std::exp(2 * rate * std::clamp((value_of(i) - mean) / spread, -4.0, 4.0)), 1e-4);
    }
    const double total = std::accumulate(mix.begin(), mix.end(), 0.0);
    for (double& weight : mix) weight /= total;
  }
}

template <class T>
Range Brancher<T>::range_of(const Subdomain<T>& node, int layer, int curved) const {
  for (const auto& [split, entry] : node.branches) {
    if (split.layer == layer && split.curved == curved) return {split.lower, split.upper};
  }
  const int j = root_.layers[layer].curved[curved];
  return {root_.layers[layer].lower[j], root_.layers[layer].upper[j]};
}

// A split can regain at most what the chosen line loses at the split, times |nu|. Where that is nothing,
// a small share of the other line's loss still orders the neurons.
template <class T>
void Brancher<T>::rank_candidates() {
  for (std::vector<Choice>& list : candidates_) list.clear();
  const int lanes = sweep_.lanes();
  for (int k = 1; k <= top_; ++k) {
    const LayerState<T>& state = root_.layers[k];
    const Activation& f = *root_.graph().layer(k).activation;
    const typename Sweep<T>::Trace& trace = sweep_.trace(k);
    const LaneLines<T>& lines = duals_.lines()[k];
    for (const int slot : std::span(trace.slot).first(trace.count)) {
      const int curved = state.curved_index[slot];
      if (curved < 0) continue;
      const int j = state.neuron[slot];
      const double root_point = f.split_point(j, state.lower[j], state.upper[j]);
      const double root_value = f.value(j, root_point);
      const T* const slack = has_slack_ ? slack_.kept(k, curved) : nullptr;
      for (int lane = 0; lane < count_of(nodes_); ++lane) {
        if (nodes_[lane].bound > goal_) continue;
        const std::ptrdiff_t at = offset(curved, lanes) + lane;
        double z = root_point;
        double x = root_value;
        if (lines.stride[at] != 0) {
          const auto [l, u] = range_of(nodes_[lane], k, curved);
          if (f.is_straight(j, l, u) || u - l < 1e-4 * (state.upper[j] - state.lower[j])) continue;
          z = f.split_point(j, l, u);
          x = f.value(j, z);
        }
        const T nu = trace.nu[at];
        const double above_loss = lines.upper_slope[at] * z + lines.upper_intercept[at] - x;
        const double below_loss = x - lines.lower_slope[at] * z - lines.lower_intercept[at];
        const double loss = (nu > 0 ? below_loss : above_loss) + 0.02 * (above_loss + below_loss);
        const double kept = slack != nullptr ? slack[lane] : 0;
        const double score = std::abs(nu) * loss >= kept ? std::abs(nu) * loss - kept : 0;
        std::vector<Choice>& list = candidates_[lane];
        if (count_of(list) == options_.candidates && score <= list.back().score) continue;
        if (count_of(list) == options_.candidates) list.pop_back();
        list.insert(std::ranges::upper_bound(list, score, std::greater(), &Choice::score),
                    {score, k, curved, nu, kept});
      }
    }
  }
}

template <class T>
Branch<T> Brancher<T>::half(int lane, const Choice& choice, int side) const {
  const auto [score, layer, curved, nu, kept] = choice;
  const auto [l, u] = range_of(nodes_[lane], layer, curved);
  const auto [below, above] =
      root_.graph().layer(layer).activation->halves(root_.layers[layer].curved[curved], l, u);
  const Split split{layer, curved, side == 0 ? l : above, side == 0 ? below : u};
  LaneEntry<T> entry = duals_.entry_for(split);
  // A multiplier competes with nu, so its steps are of that size.
  entry.stride = std::isfinite(nu) ? std::abs(nu) + static_cast<T>(1e-12) : 1;
  return {split, entry};
}

// Tries both halves of each candidate with one sweep, and takes the one whose halves gain most.
template <class T>
void Brancher<T>::look_ahead() {
  const int count = count_of(nodes_);
  std::array<double, kMaxLanes> best_score;
  std::array<int, kMaxLanes> best{};
  std::array<LaneEntry<T>, kMaxLanes> saved;
  std::array<std::array<double, 2>, kMaxLanes> bounds;
  best_score.fill(-kInfinity);
  const int rounds = count_of(std::ranges::max(candidates_, {}, &std::vector<Choice>::size));
  for (int round = 0; round < rounds && rounds > 1 && !search_.over(); ++round) {
    const auto each_lane = [&](auto action) {
      for (int lane = 0; lane < count; ++lane) {
        if (round < count_of(candidates_[lane])) action(lane, candidates_[lane][round]);
      }
    };
    for (int side = 0; side < 2; ++side) {
      each_lane([&](int lane, const Choice& c) {
        saved[lane] = duals_.get(lane, c.layer, c.curved);
        duals_.set(lane, c.layer, c.curved, half(lane, c, side).entry);
      });
      sweep_nodes();
      each_lane([&](int lane, const Choice& c) {
        bounds[lane][side] = sweep_.bound(lane);
        duals_.set(lane, c.layer, c.curved, saved[lane]);
      });
    }
    each_lane([&](int lane, const Choice& choice) {
      const double score = bounds[lane][0] + bounds[lane][1] - 2 * choice.kept;
      if (score > best_score[lane]) {
        best_score[lane] = score;
        best[lane] = round;
      }
    });
  }
  for (int lane = 0; lane < count; ++lane) {
    if (candidates_[lane].empty()) continue;
    for (int side = 0; side < 2; ++side)
      nodes_[lane].halves.push_back(half(lane, candidates_[lane][best[lane]], side));
  }
}

template class Brancher<float>;
template class Brancher<double>;

}  // namespace outerbound
