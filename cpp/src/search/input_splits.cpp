#include "search/input_splits.h"

#include "search/falsifier.h"
#include "search/input_scores.h"
#include "search/planes.h"
#include "search/tuning.h"

namespace outerbound {

std::vector<int> free_inputs(const Region& region) {
  std::vector<int> free;
  for (int i = 0; i < count_of(region.lower); ++i) {
    if (region.upper[i] - region.lower[i] > 1e-14 * std::abs(region.centre[i]) + kTiny<double>)
      free.push_back(i);
  }
  return free;
}

double InputSplits::Node::bytes() const {
  return 128.0 + 16.0 * count_of(box) + 4.0 * count_of(clauses) + (neurons ? 4.0 * count_of(*neurons) : 0);
}

class InputSplits::Splitter {
 public:
  Splitter(InputSplits& owner, int seed)
      : owner_(owner),
        search_(owner.search_),
        problem_(search_.problem),
        log_(search_),
        engine_(problem_.graph, problem_.graph.weights<double>(), search_.control, {.log = log_.duals()}),
        falsifier_(search_, seed),
        scores_(problem_.graph),
        clipped_(problem_.region) {
    engine_.domain.region = problem_.region;
    engine_.deadline = search_.deadline;
  }

  void expand(Node node, std::vector<Node>& opened) {
    goal_ = search_.goal();
    if (node.bound > goal_) return owner_.frontier_.retire(node.bound);
    ++search_.domains;
    log_.begin(node.proof);
    bound(node);
    const int row = shrink(node);
    if (node.clauses.empty()) return log_.end();
    try_corners(node);
    const int best = choose_input(node, row);
    if (best < 0) return settle(node);
    node.neurons = engine_.domain.overflowed ? nullptr : neuron_bounds();
    const double middle = node.box[best].lower / 2 + node.box[best].upper / 2;
    const std::array<BoxProof*, 2> halves = log_.split(owner_.free_[best], middle);
    opened.push_back(node);
    opened.back().proof = halves[0];
    node.proof = halves[1];
    opened.back().box[best].upper = middle;
    node.box[best].lower = middle;
    if (!search_.options.drop_branches) opened.push_back(std::move(node));
  }

 private:
  void set_box(Region& region, std::span<const Range> box) const {
    for (int f = 0; f < count_of(box); ++f) {
      region.lower[owner_.free_[f]] = box[f].lower;
      region.upper[owner_.free_[f]] = box[f].upper;
    }
  }

  std::span<const double> plane(int row) const {
    const int inputs = problem_.graph.input_size();
    return std::span(bounds_.slopes).subspan(offset(row, inputs), inputs);
  }

  void bound(const Node& node) {
    Domain<double>& domain = engine_.domain;
    set_box(domain.region, node.box);
    domain.start();
    if (node.neurons) {
      auto next = node.neurons->begin();
      for (int k = 1; k <= problem_.graph.last(); ++k) {
        for (Buffer<double>* ends : {&domain.layers[k].lower, &domain.layers[k].upper}) {
          std::copy_n(next, problem_.graph.layer(k).size(), ends->begin());
          next += problem_.graph.layer(k).size();
        }
      }
      domain.known_layers = problem_.graph.last() + 1;
    }
    engine_.bound_neurons(tuning::kPerHalf);
    // Only this domain's rows are bounded, so that the work does not grow with the closed clauses.
    const std::vector<int> rows = rows_of(problem_, node.clauses);
    if (!bounds_.has_planes()) bounds_.reset(problem_.rows.count(), problem_.graph.input_size(), true);
    for (const int row : rows)
      bounds_.lower[row] = bounds_.plane_lower[row] = bounds_.intercepts[row] = -kInfinity;
    engine_.bound_rows(problem_.rows, rows, tuning::kPerHalf, bounds_, goal_);
  }

  // Drops the clauses that the bounds or the planes refute, and shrinks the box to what the others
  // leave. Returns the row that is nearest to closing the weakest clause.
  int shrink(Node& node) {
    hull_.assign(node.box.size(), {kInfinity, -kInfinity});
    int weakest = -1;
    std::erase_if(node.clauses, [&](int clause) {
      const int best = best_row(clause);
      set_box(clipped_, node.box);
      const double known = std::max(node.bound, bounds_.lower[best]);
      if (known > goal_) {
        owner_.frontier_.retire(known);
        log_.close_by_row(clause, best);
        return true;
      }
      if (!clip_to(clause, known)) return true;
      for (int f = 0; f < count_of(hull_); ++f) {
        hull_[f].lower = std::min(hull_[f].lower, clipped_.lower[owner_.free_[f]]);
        hull_[f].upper = std::max(hull_[f].upper, clipped_.upper[owner_.free_[f]]);
      }
      if (weakest < 0 || bounds_.lower[best] < bounds_.lower[weakest]) weakest = best;
      return false;
    });
    node.box = hull_;
    if (weakest >= 0) node.bound = std::max(node.bound, bounds_.lower[weakest]);
    return weakest;
  }

  // Retires the part of the box on which a clause, whose bound is `known`, passes the goal. Returns whether
  // anything is left.
  bool clip_to(int clause, double known) {
    Frontier<Node>& frontier = owner_.frontier_;
    planes_.clear();
    plane_rows_.clear();
    for (const int row : problem_.clauses[clause]) {
      if (!(bounds_.intercepts[row] > -kInfinity)) continue;
      planes_.push_back({plane(row), bounds_.intercepts[row]});
      plane_rows_.push_back(row);
    }
    const double level = step_up(goal_ + tuning::kClippingMargin * (goal_ - known));
    const auto leaves_some = [&](const Plane& one, std::span<const int> rows,
                                 std::span<const double> shares) {
      const auto [least, shrank] = clip(one, level, owner_.free_, clipped_);
      const bool closes = least > goal_;
      if (shrank) frontier.retire(level);
      if (closes) frontier.retire(least);
      if (shrank || closes) log_.clip(clause, rows, shares, closes);
      return !closes;
    };
    const auto each_leaves_some = [&] {
      return std::ranges::all_of(planes_, [&](const Plane& one) {
        return leaves_some(one, {&plane_rows_[&one - planes_.data()], 1}, {{1.0}});
      });
    };
    if (!each_leaves_some()) return false;
    if (planes_.size() < 2) return true;
    const Plane mixed = mixer_.mix(planes_, owner_.free_, clipped_);
    return leaves_some(mixed, plane_rows_, mixer_.shares()) && each_leaves_some();
  }

  // The free input whose halving promises most, or -1 if none promises anything.
  int choose_input(const Node& node, int row) {
    const std::span<const double> scores = scores_.by_input(engine_.domain, problem_.rows, row, owner_.free_);
    int best = -1;
    double greatest = 0;
    for (int f = 0; f < count_of(node.box); ++f) {
      const auto [lower, upper] = node.box[f];
      const double score = scores[f] * (upper - lower);
      if (score > greatest && lower < lower / 2 + upper / 2 && lower / 2 + upper / 2 < upper) {
        greatest = score;
        best = f;
      }
    }
    return best;
  }

  int best_row(int clause) const {
    return std::ranges::max(problem_.clauses[clause], {}, [&](int row) { return bounds_.lower[row]; });
  }

  // The centre, and the corner at which the best row's plane is least. Domains with low values go first.
  void try_corners(Node& node) {
    const int points = std::min(2 * count_of(node.clauses), falsifier_.max_points());
    falsifier_.clear();
    for (int lane = 0; lane < points; ++lane) {
      const std::span<const double> slopes = plane(best_row(node.clauses[lane / 2]));
      const std::span<double> x = falsifier_.add_start(node.clauses[lane / 2]);
      for (int f = 0; f < count_of(node.box); ++f) {
        const auto [lower, upper] = node.box[f];
        const int i = owner_.free_[f];
        x[i] = lane % 2 == 0 ? lower / 2 + upper / 2 : slopes[i] > 0 ? lower : upper;
      }
    }
    node.priority = falsifier_.evaluate();
  }

  // Splitting cannot help where the network is affine, so the LP has the last word.
  void settle(const Node& node) {
    for (const int clause : node.clauses) {
      owner_.frontier_.retire(
          search_.solve_leaf(engine_.domain, {}, clause, node.bound, log_.close_by_dual(clause)));
    }
    log_.end();
  }

  std::shared_ptr<const std::vector<float>> neuron_bounds() const {
    auto ends = std::make_shared<std::vector<float>>();
    ends->reserve(2 * static_cast<std::size_t>(problem_.graph.neuron_count()));
    for (int k = 1; k <= problem_.graph.last(); ++k) {
      const LayerState<double>& state = engine_.domain.layers[k];
      const int size = problem_.graph.layer(k).size();
      std::transform(state.lower.begin(), state.lower.begin() + size, std::back_inserter(*ends),
                     below<float>);
      std::transform(state.upper.begin(), state.upper.begin() + size, std::back_inserter(*ends),
                     above<float>);
    }
    return ends;
  }

  InputSplits& owner_;
  SearchState& search_;
  const Problem& problem_;
  BoxLog log_;
  Engine<double> engine_;
  Falsifier falsifier_;
  InputScores scores_;
  double goal_ = 0;
  RowBounds bounds_;
  Region clipped_;
  PlaneMixer mixer_;
  std::vector<Plane> planes_;
  std::vector<int> plane_rows_;
  std::vector<Range> hull_;
};

InputSplits::InputSplits(SearchState& search, std::span<const int> open_clauses, double bound)
    : search_(search),
      free_(free_inputs(search.problem.region)),
      frontier_(search.options.bytes / 2),
      splitters_(search.options.threads) {
  Node root{bound, 0, {}, {open_clauses.begin(), open_clauses.end()}};
  for (const int i : free_)
    root.box.push_back({search.problem.region.lower[i], search.problem.region.upper[i]});
  if (search.writes_proof()) root.proof = &proof_;
  frontier_.push(std::move(root));
}

InputSplits::~InputSplits() = default;

void InputSplits::run(Deadline until) {
  frontier_.explore(search_, until, 1, [&](int thread, std::vector<Node>& taken, std::vector<Node>& opened) {
    if (!splitters_[thread]) splitters_[thread] = std::make_unique<Splitter>(*this, thread);
    splitters_[thread]->expand(std::move(taken.front()), opened);
  });
}

}  // namespace outerbound
