#include "attack/pgd.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <optional>

#include "attack/chords.h"
#include "attack/feasible.h"
#include "base/error.h"
#include "base/helpers.h"
#include "bounds/engine.h"
#include "graph/evaluator.h"

namespace outerbound {
namespace {

// A step that fails to raise the loss was too long.
constexpr double kShrink = 0.5;
constexpr double kGrow = 1.2;
// Of an annealed run: its last step as a share of its first, and what it keeps of earlier gradients.
constexpr double kLastStep = 0.02;
constexpr float kMomentum = 0.5;
// Gradients say little about the entries that an L1 ball leaves unchanged. So later restarts begin in a ball
// so many times as large, which shrinks to the real one over this share of its steps.
constexpr double kInflation = 10;
constexpr double kShrinkingShare = 0.7;

// The chords' share in the slopes of a full step. It shrinks with the step.
constexpr double kChordShare = 0.5;
// From so many multiply-adds a point, threads gain more by sharing a block's products than by emptier blocks.
constexpr double kWorthSharing = 1e6;

struct Attack {
  const Graph& graph;
  const Weights<float>& weights;
  const Regions& regions;
  const Objective& objective;
  const AttackOptions& options;
  const AttackJob& job;
  Control& control;
  Deadline deadline{options.seconds};
  std::int64_t samples = job.starts > 0 ? job.starts : regions.count;
  std::atomic<std::int64_t> next_sample = 0;
  std::atomic<bool> ended = false;

  bool over() const { return ended || deadline.passed(); }
  bool has_chords() const { return options.chords && regions.norm == kInfinity && !job.map; }
  double multiply_adds() const { return graph.traits(graph.last()).multiply_adds; }
  // A sweep for every neuron of a network of ImageNet's size would take hours.
  bool is_guided() const {
    return options.guided && !job.map && graph.neuron_count() * multiply_adds() < 1e13;
  }
};

struct Lane {
  std::int64_t sample = 0;
  Feasible region;
  Random random;
  std::vector<double> x;
  std::vector<int> aims;          // the guards still open, weakest first
  std::vector<float> relaxation;  // the descent of the weakest guard's lower plane, if guided
  std::vector<float> velocity;    // empty unless the run is annealed
  int run = 0, step = 0;
  double rate = 1, loss = 0, merit = 0, inflation = 1;
  bool finished = false;

  int aim() const { return run == 0 || aims.empty() ? -1 : aims[(run - 1) % aims.size()]; }
};

// to(column, row) = from(row, column), in tiles that stay in the first-level cache.
void transpose(int rows, int columns, const float* from, int from_stride, float* to, int to_stride) {
  constexpr int kTile = 16;
  for (int top = 0; top < rows; top += kTile) {
    for (int left = 0; left < columns; left += kTile) {
      for (int row = top; row < std::min(rows, top + kTile); ++row) {
        for (int column = left; column < std::min(columns, left + kTile); ++column)
          to[offset(column, to_stride) + row] = from[offset(row, from_stride) + column];
      }
    }
  }
}

// One thread's share of an attack.
class Attacker {
 public:
  Attacker(Attack& attack, int width)
      : attack_(attack),
        size_(attack.regions.first.size),
        inputs_(attack.graph.input_size()),
        evaluator_(attack.graph, attack.weights),
        lanes_(width),
        by_latent_(offset(width, size_)),
        by_input_(attack.job.map ? offset(width, inputs_) : 0),
        y_(attack.graph.output_size()),
        gradient_(y_.size()) {
    if (attack.has_chords()) chords_.emplace(attack.graph, attack.weights);
  }

  void run() {
    while (fill_lanes()) {
      attack_.control.check();
      const Pullback pullback = forward();
      bool moving = false;
      for (int index = 0; index < active_; ++index) moving |= judge(index);
      if (moving) backward(pullback);
      for (int index = 0; index < active_; ++index) advance(index);
    }
  }

 private:
  bool fill_lanes() {
    const bool over = attack_.over();
    for (int index = active_ - 1; index >= 0; --index) {
      if (!lanes_[index].finished && !over) continue;
      finish(lanes_[index]);
      std::swap(lanes_[index], lanes_[--active_]);
    }
    while (active_ < count_of(lanes_)) {
      Lane& lane = lanes_[active_];
      lane.sample = attack_.next_sample++;
      if (lane.sample >= attack_.samples) break;
      admit(lane);
      lane.finished ? finish(lane) : void(++active_);
    }
    return active_ > 0;
  }

  void admit(Lane& lane) {
    const AttackJob& job = attack_.job;
    lane.region.read(attack_.regions, job.starts > 0 ? 0 : lane.sample);
    lane.random = {
        attack_.options.seed,
        static_cast<std::uint64_t>(job.indices != nullptr ? job.indices[lane.sample] : lane.sample)};
    lane.merit = -kInfinity;
    lane.finished = attack_.over();
    lane.aims.clear();
    lane.relaxation.clear();
    if (job.starts == 0) std::ranges::copy(lane.region.centre(), best(lane).begin());
    if (lane.finished) return;
    if (attack_.is_guided()) consult_crown(lane);
    begin_run(lane, 0);
  }

  void consult_crown(Lane& lane) {
    attack_.objective.guards(lane.sample, guards_);
    if (guards_.count() == 0) return;
    if (!engine_) engine_.emplace(attack_.graph, attack_.weights, attack_.control);
    attack_.regions.read(lane.sample, engine_->domain.region);
    engine_->deadline = attack_.deadline;
    engine_->domain.start();
    engine_->bound_neurons(kCrown);
    lane.aims.resize(guards_.count());
    std::iota(lane.aims.begin(), lane.aims.end(), 0);
    bounds_.reset(guards_.count(), inputs_, false);
    engine_->bound_rows(guards_, lane.aims, kCrown, bounds_);
    std::erase_if(lane.aims, [&](int row) { return bounds_.lower[row] > 0; });
    lane.finished = lane.aims.empty();
    if (lane.finished) return;
    rank_aims(lane, bounds_.lower);
    bounds_.reset(guards_.count(), inputs_, true);
    engine_->bound_rows(guards_, std::span(lane.aims).first(1), kCrown, bounds_);
    for (const double slope : std::span(bounds_.slopes).subspan(offset(lane.aims[0], inputs_), inputs_))
      lane.relaxation.push_back(static_cast<float>(-slope));
  }

  // Without bounds, the guards are ranked by their values at the first point.
  void aim_by_outputs(Lane& lane) {
    attack_.objective.guards(lane.sample, guards_);
    std::vector<double> values(guards_.count());
    for (int row = 0; row < guards_.count(); ++row) {
      for (const auto [output, weight] : guards_[row]) values[row] += weight * y_[output];
      if (!std::isnan(values[row])) lane.aims.push_back(row);
    }
    rank_aims(lane, values);
  }

  static void rank_aims(Lane& lane, std::span<const double> values) {
    std::ranges::sort(lane.aims, {}, [&](int row) { return std::pair(values[row], row); });
  }

  void begin_run(Lane& lane, int run) const {
    lane.run = run;
    lane.step = 0;
    lane.rate = attack_.options.rate;
    resize_ball(lane);
    lane.velocity.assign(attack_.options.rule == StepRule::kAnnealed || lane.inflation > 1 ? size_ : 0, 0);
    lane.loss = -kInfinity;
    lane.x = lane.region.centre();
    if (run == 0 && attack_.job.starts > 0) {
      std::ranges::copy(best(lane), lane.x.begin());
      lane.region.project(lane.x);
    } else if (run == 1 && !lane.relaxation.empty()) {
      lane.region.ascend(lane.relaxation, 1, lane.x);
    } else if (run > 0 || attack_.options.random_start) {
      lane.region.draw(lane.random, lane.x);
    }
  }

  void resize_ball(Lane& lane) const {
    const double steps = kShrinkingShare * attack_.options.steps;
    const bool inflated = lane.region.is_l1() && lane.run > 1 && lane.step < steps;
    if (lane.inflation > 1 && !inflated && attack_.options.rule == StepRule::kAdaptive) {
      // Full steps then find the corner of the real ball.
      lane.velocity.clear();
      lane.rate = attack_.options.rate;
    }
    lane.inflation = inflated ? 1 + (kInflation - 1) * (1 - lane.step / steps) : 1;
    lane.region.inflate(lane.inflation);
  }

  Pullback forward() {
    samples_.clear();
    for (int index = 0; index < active_; ++index) {
      samples_.push_back(lanes_[index].sample);
      std::ranges::transform(lanes_[index].x, &by_latent_[offset(index, size_)],
                             [](double x) { return static_cast<float>(x); });
    }
    const LatentMap& map = attack_.job.map;
    Pullback pullback = map ? map(samples_, by_latent_.data(), by_input_.data()) : nullptr;
    evaluator_.begin(active_);
    const int lanes = evaluator_.lanes();
    transpose(active_, inputs_, (map ? by_input_ : by_latent_).data(), inputs_, evaluator_.values(0), lanes);
    evaluator_.forward(true);
    std::fill_n(evaluator_.gradients(attack_.graph.last()), offset(count_of(y_), lanes), 0.0F);
    return pullback;
  }

  // Scores a lane's point, and returns whether its run goes on.
  bool judge(int index) {
    Lane& lane = lanes_[index];
    const AttackOptions& options = attack_.options;
    const int lanes = evaluator_.lanes();
    const float* const y = evaluator_.values(attack_.graph.last()) + index;
    float* const gradient = evaluator_.gradients(attack_.graph.last()) + index;
    for (int k = 0; k < count_of(y_); ++k) y_[k] = y[offset(k, lanes)];
    if (lane.run == 0 && lane.step == 0 && options.restarts > 0 && lane.aims.empty()) aim_by_outputs(lane);
    const Score score = attack_.objective.score(lane.sample, lane.aim(), y_, gradient_);
    for (int k = 0; k < count_of(y_); ++k) gradient[offset(k, lanes)] = static_cast<float>(gradient_[k]);
    const bool inside = lane.inflation == 1;
    if (inside && score.merit > lane.merit) {
      lane.merit = score.merit;
      std::ranges::copy(lane.x, best(lane).begin());
      if (attack_.job.watch && attack_.job.watch(lane.sample, lane.x, score.merit)) attack_.ended = true;
    }
    if (!lane.velocity.empty()) {
      lane.rate = options.rate * std::pow(kLastStep, lane.step / std::max(1.0 * options.steps, 1.0));
    } else {
      lane.rate = score.loss > lane.loss ? std::min(options.rate, lane.rate * kGrow) : lane.rate * kShrink;
    }
    lane.loss = score.loss;
    const bool run_ends = lane.step == options.steps;
    lane.finished =
        (options.stop_at_goal && inside && score.reached) || (run_ends && lane.run == options.restarts);
    return !lane.finished && !run_ends;
  }

  void follow(Chords& chords) {
    std::vector<const Feasible*> boxes;
    std::vector<float> shares;
    for (const Lane& lane : std::span(lanes_).first(active_)) {
      boxes.push_back(&lane.region);
      shares.push_back(static_cast<float>(kChordShare * lane.rate / attack_.options.rate));
    }
    if (bounded_ != samples_) chords.bound(boxes, attack_.control);
    bounded_ = samples_;
    chords.blend(shares, evaluator_);
  }

  void backward(const Pullback& pullback) {
    if (chords_) follow(*chords_);
    evaluator_.backward();
    transpose(inputs_, active_, evaluator_.gradients(0), evaluator_.lanes(),
              (pullback ? by_input_ : by_latent_).data(), inputs_);
    if (pullback) pullback(by_input_.data(), by_latent_.data());
  }

  void advance(int index) {
    Lane& lane = lanes_[index];
    if (lane.finished) return;
    if (lane.step++ == attack_.options.steps) return begin_run(lane, lane.run + 1);
    const std::span<float> gradient = std::span(by_latent_).subspan(offset(index, size_), size_);
    for (int i = 0; i < count_of(lane.velocity); ++i)
      gradient[i] = lane.velocity[i] = kMomentum * lane.velocity[i] + gradient[i];
    resize_ball(lane);
    lane.region.ascend(gradient, lane.rate, lane.x);
  }

  void finish(Lane& lane) const {
    lane.region.inflate(1);
    lane.region.settle(best(lane));
    if (attack_.job.merits != nullptr) attack_.job.merits[lane.sample] = lane.merit;
  }

  std::span<double> best(const Lane& lane) const {
    return {attack_.job.points + offset(lane.sample, size_), static_cast<std::size_t>(size_)};
  }

  Attack& attack_;
  int size_, inputs_;
  Evaluator<float> evaluator_;
  std::vector<Lane> lanes_;
  int active_ = 0;
  std::vector<std::int64_t> samples_, bounded_;  // in the lanes, and in those of the chords
  std::vector<float> by_latent_, by_input_;  // (lane, ...): points on the way in, gradients on the way out
  std::vector<double> y_, gradient_;
  std::optional<Engine<float>> engine_;
  std::optional<Chords> chords_;
  Rows guards_;
  RowBounds bounds_;
};

}  // namespace

void attack_all(const Graph& graph, const Weights<float>& weights, const Regions& regions,
                const Objective& objective, const AttackOptions& options, Control& control,
                const AttackJob& job) {
  require(job.map || regions.first.size == graph.input_size(), "the region does not fit the network's input");
  require(options.steps >= 0 && options.restarts >= 0, "steps and restarts must not be negative");
  require(options.threads > 0, "threads must be at least 1");
  Attack attack{graph, weights, regions, objective, options, job, control};
  int widest = points_per_block<float>(graph);
  if (attack.has_chords()) widest = std::min(widest, IntervalBatch<float>::max_samples());
  // A lane holds a value, a derivative and a gradient of every neuron, and for chords its interval twice.
  const double numbers = attack.has_chords() ? 7 : 3;
  const double affordable = options.bytes / (numbers * sizeof(float) * graph.neuron_count() * widest);
  const auto most = static_cast<std::int64_t>(std::clamp<double>(affordable, 1, options.threads));
  const bool shares = !attack.is_guided() && attack.multiply_adds() >= kWorthSharing;
  const int least = shares ? kernels<float>().vector_lanes : 1;
  const auto teams = static_cast<int>(std::min(most, (attack.samples + least - 1) / least));
  if (teams == 0) return;
  const auto width = static_cast<int>(std::min<std::int64_t>(widest, (attack.samples + teams - 1) / teams));
  run_with_helpers(teams, shares ? options.threads : teams, control,
                   [&](std::int64_t /*team*/) { Attacker(attack, width).run(); });
}

}  // namespace outerbound
