// The order of work: an attack and cheap bounds, and then splits and attacks in slices of growing length.
#include "search/search.h"

#include <numeric>
#include <optional>

#include "base/error.h"
#include "search/input_splits.h"
#include "search/neuron_splits.h"
#include "search/phase_search.h"
#include "search/tightening.h"

namespace outerbound {
namespace {

using namespace tuning;

void check(const Problem& problem) {
  require(count_of(problem.region.lower) == problem.graph.input_size(),
          "the region does not fit the network's input");
  for (const std::vector<int>& clause : problem.clauses) {
    require(!clause.empty() && clause.size() < 1 << 16, "a clause needs from 1 to 65535 rows");
    for (const int row : clause) {
      require(row >= 0 && row < problem.rows.count(), "a clause names a row that does not exist");
      for (const auto [output, weight] : problem.rows[row]) {
        require(std::abs(weight) <= 1024 && weight == std::floor(weight),
                "a row's weights must be small whole numbers");
      }
    }
  }
  if (problem.names.empty()) return;
  require(problem.region.is_box() && !problem.tolerance, "a proof is of a decision over a box");
  require(count_of(problem.names) == problem.graph.last() + 1, "the names do not fit the network");
  for (int k = 1; k <= problem.graph.last(); ++k) {
    const Layer& layer = problem.graph.layer(k);
    const bool named = layer.activation->is_relu() && count_of(problem.names[k]) == layer.size();
    require(named || (layer.activation->is_identity() && !layer.stops_folding()),
            "a proof needs affine layers and ReLUs with names");
  }
}

bool has_jumps(const Graph& graph) {
  for (int k = 1; k <= graph.last(); ++k) {
    if (graph.layer(k).activation->shortcuts.jumps) return true;
  }
  return false;
}

// One search in the precision T. The gap is how far a bound lies below the goal.
template <class T>
class Schedule {
 public:
  explicit Schedule(SearchState& search)
      : search_(search),
        problem_(search.problem),
        free_(problem_.region.is_box() ? count_of(free_inputs(problem_.region)) : kSomeInputs + 1),
        log_(search.new_log(true)),
        engine_(
            problem_.graph, problem_.graph.weights<T>(), search.control,
            {.threads = search.options.threads, .log = log_.get(), .end_planes = search.end_planes.get()}),
        falsifier_(search, -1),
        open_(problem_.clauses.size()) {
    std::iota(open_.begin(), open_.end(), 0);
    if (search.end_planes) search.end_planes->clear();
    engine_.domain.region = problem_.region;
    engine_.domain.start();
    engine_.deadline = search.deadline;
    bounds_.reset(problem_.rows.count(), 0, false);
  }

  void run() {
    attack_and_bound_root();
    if (finished() || root_needs_float64()) return;
    attack_across_jumps();
    begin_input_splits();
    for (slice_ = kFirstSlice; !finished() && has_work(); slice_ = std::min(2 * slice_, kLongestSlice)) {
      const double gap_before = gap(bound_);
      split_inputs();
      begin_neuron_splits_if_due();
      split_neurons();
      search_phases();
      examine_best_point();
      if (should_give_up(gap_before)) return;
      attack_for_a_share();
      if (neurons_need_float64()) return;
      tighten_if_worthwhile();
    }
  }

  double bound() const { return std::min(closed_, bound_); }
  // Whether float64 would end no differently.
  bool is_final() const { return finished() || gave_up_; }
  bool at_tie() const { return !can_prove() && gap(bound_) < resolution_; }

  // Once the bound has passed its goal.
  std::string proof() const {
    std::vector<Claim> claims;
    claims.reserve(closed_duals_.size());
    for (const auto& [clause, dual] : closed_duals_) claims.push_back({clause, {&dual, 1}});
    ProofWriter writer(problem_.names);
    const auto lines = shared_lines(engine_.domain, problem_.graph.last(), search_.end_planes.get());
    if (!claims.empty() || splits_need_root_)
      writer.lemmas(*log_, claims, splits_need_root_ ? lines.get() : nullptr);
    writer.refute(claims);
    if (steps_of_splits_.empty()) writer.end();
    return writer.take() + steps_of_splits_;
  }

 private:
  static constexpr bool kSingle = std::is_same_v<T, float>;

  double gap(double bound) const { return search_.goal() - bound; }
  static bool stalled(double gap_before, double gap_now) {
    return !(gap_now < (1 - kLeastProgress) * gap_before);
  }
  bool finished() const { return bound_ > search_.goal() || search_.over(); }
  bool can_judge() const { return slice_ > kPatience && !finished(); }
  bool inputs_lead() const { return inputs_ && free_ <= kFewInputs; }
  bool has_work() const { return inputs_ || neurons_ || phases_ || (!neurons_begun_ && free_ > kSomeInputs); }

  // The root

  void attack_and_bound_root() {
    const bool attacks_first = problem_.tolerance || problem_.graph.neuron_count() > kNeuronsOfDearRoot;
    if (search_.options.expects_proof) return bound_root(kCrown);
    if (ForwardPlanes<T>::pays(engine_.domain)) return attack_and_bound_few_inputs();
    if (attacks_first) attack(kFirstAttackSteps, 1);
    if (!search_.found()) bound_root(kCrown);
    if (!attacks_first) attack(kFirstAttackSteps, 1);
  }

  // With forward planes the root costs no more than a few steps of an attack.
  void attack_and_bound_few_inputs() {
    attack(kShortAttackSteps, 1);
    if (!search_.found()) bound_root(kPerHalf);
  }

  void bound_root(const Method& method) {
    engine_.bound_neurons(method);
    bound_clauses(method);
  }

  void bound_clauses(const Method& method) {
    const double goal = search_.goal();
    engine_.bound_rows(problem_.rows, rows_of(problem_, open_), method, bounds_, goal);
    std::ranges::sort(open_, {}, [&](int clause) { return std::pair(bound_of(clause), clause); });
    for (; !open_.empty() && bound_of(open_.back()) > goal; open_.pop_back()) {
      const int clause = open_.back();
      closed_ = std::min(closed_, bound_of(clause));
      if (log_) closed_duals_.emplace_back(clause, search_.closing_dual(*log_, clause, best_row(clause)));
    }
    bound_ = std::max(bound_, root_bound());
  }

  int best_row(int clause) const {
    return std::ranges::max(problem_.clauses[clause], {}, [&](int row) { return bounds_.lower[row]; });
  }
  double bound_of(int clause) const { return bounds_.lower[best_row(clause)]; }
  double root_bound() const { return open_.empty() ? kInfinity : bound_of(open_.front()); }

  bool root_needs_float64() const {
    return kSingle && (engine_.domain.rounding_share() > kMostRoundingShare || root_bound() == -kInfinity);
  }

  // Splits

  void begin_input_splits() {
    if (free_ <= kSomeInputs) inputs_.emplace(search_, open_, bound_);
  }

  void split_inputs() { advance(inputs_, slice_); }

  void begin_neuron_splits_if_due() {
    const bool due = free_ > kFewInputs || (inputs_ && slice_ > kPatience);
    if (neurons_begun_ || !due || finished()) return;
    neurons_begun_ = true;
    optimise_root();
    restart_neuron_splits();
  }

  // The rows' slopes come first, since the neurons' cost far more and may never finish.
  void optimise_root() {
    bound_clauses(kAlphaCrown);
    if (finished()) return;
    engine_.deadline = Deadline(kShareOfRootNeurons * search_.deadline.remaining());
    engine_.bound_neurons(kRoot);
    engine_.deadline = search_.deadline;
    bound_clauses(kRoot);
  }

  void restart_neuron_splits() {
    if (!finished()) neurons_.emplace(search_, engine_.domain, open_, bounds_.lower);
  }

  void split_neurons() {
    if (!neurons_) return;
    const double began = seconds_now();
    const std::int64_t domains = search_.domains;
    neurons_gap_before_ = gap(neurons_->bound());
    advance(neurons_, inputs_lead() ? kNeuronShareOfFewInputs * std::min(slice_, kLongSlice) : slice_);
    domains_per_second_ = static_cast<double>(search_.domains - domains) / (seconds_now() - began);
  }

  void search_phases() {
    if (slice_ > kFirstSlice && !finished() && neurons_begun_ && !std::exchange(phases_considered_, true)) {
      // Its first LPs would hold up input splits for long on a large network.
      const bool delays = inputs_lead() && problem_.graph.neuron_count() > kNeuronsOfDearRoot;
      const bool applies =
          !delays && problem_.solver && problem_.region.is_box() && !problem_.tolerance && !log_;
      if (applies && suits_phase_search(engine_.domain))
        phases_.emplace(search_, engine_.domain, open_, bound_);
    }
    advance(phases_, slice_);
  }

  template <class Strategy>
  void advance(std::optional<Strategy>& strategy, double seconds) {
    if (!strategy || finished()) return;
    strategy->run(Deadline(seconds));
    bound_ = std::max(bound_, strategy->bound());
    if constexpr (!std::is_same_v<Strategy, PhaseSearch<T>>) {
      if (log_ && bound_ > search_.goal()) {
        steps_of_splits_ = strategy->take_proof();
        splits_need_root_ = !std::is_same_v<Strategy, InputSplits>;
      }
    }
    if (strategy->exhausted()) strategy.reset();
  }

  void tighten_if_worthwhile() {
    if (!can_judge() || !neurons_ || inputs_lead() || unprovable_ || domains_per_neuron_ == 0) return;
    int curved = 0;
    for (const LayerState<T>& layer : engine_.domain.layers) curved += count_of(layer.curved);
    const double wanted = curved * domains_per_neuron_ / domains_per_second_;
    const double remaining = search_.deadline.remaining();
    const TighteningRound round = domains_per_neuron_ == kFirstDomainsPerNeuron ? kFirstRound : kLaterRound;
    const double before = root_bound();
    const double reached = neurons_->bound();
    if (!(wanted < round.most_wanted * remaining) || gap(reached) < kNearlyDone * gap(before)) return;
    neurons_.reset();
    tighten_by_branching(search_, engine_, std::min(wanted, round.most_given * remaining), log_.get());
    bound_clauses(kRoot);
    const bool paid = root_bound() - before > kWorthwhileGain * (reached - before);
    domains_per_neuron_ *= paid ? kDomainsPerNeuronGrowth : 0;
    restart_neuron_splits();
  }

  // Attacks

  bool can_prove() const {
    const auto can = [](const auto& strategy) { return strategy && strategy->can_prove(); };
    return !unprovable_ && (can(inputs_) || can(neurons_) || can(phases_));
  }

  void attack_across_jumps() {
    if (free_ <= kFewInputs || problem_.tolerance || !has_jumps(problem_.graph)) return;
    const Deadline until(std::min(kAttackShareOfJumps * search_.deadline.remaining(), kLongestAttack));
    while (!finished() && !until.passed() && gap(bound_) > kFarFromProof * std::abs(search_.best().value))
      attack(kAttackSteps, search_.options.threads);
  }

  void attack_for_a_share() {
    const bool late = slice_ > kLongSlice;
    const bool hopeless = can_judge() && has_work() && !can_prove();
    attack_seconds_ += slice_ * (hopeless ? kAttackShareWithoutProof
                                 : late   ? kLateAttackShare
                                          : kEarlyAttackShare);
    // A run that overshoots its share is paid for by the following slices.
    while (!finished() && attack_seconds_ > 0) {
      const double began = seconds_now();
      attack(late && hopeless && attacks_ % 3 == 0 ? kLongAttackSteps : kAttackSteps,
             search_.options.threads);
      attack_seconds_ -= seconds_now() - began;
    }
  }

  // One block of random starts per thread, aimed at the open clauses in turn. The blocks vary their steps.
  void attack(int steps, int threads) {
    if (finished()) return;
    const bool second = attacks_ % 2 == 1;
    if (second && free_ <= kFewInputs) sample_faces(steps);
    const bool refines = second && free_ > kFewInputs && !search_.best().point.empty();
    falsifier_.clear();
    for (int i = 0; i < threads * points_per_block<float>(problem_.graph); ++i) {
      refines ? falsifier_.add_start_near(search_.best(), kRefiningReach)
              : falsifier_.add_random_start(next_aim(), i % 3 == 0);
    }
    const auto [rule, rate] = kAttackVariants[attacks_++ % kAttackVariants.size()];
    falsifier_.descend({.steps = steps, .threads = threads, .rule = rule, .rate = rate});
  }

  // Among few inputs, a point on the faces is as likely to be unsafe as a whole run is to end so.
  void sample_faces(int blocks) {
    for (int block = 0; block < blocks && !finished(); ++block) {
      search_.control.check();
      falsifier_.clear();
      for (int i = 0; i < points_per_block<float>(problem_.graph); ++i)
        falsifier_.add_random_start(next_aim(), true);
      falsifier_.evaluate();
    }
  }

  int next_aim() {
    next_aim_ %= count_of(open_);
    return open_[next_aim_++];
  }

  // Giving up

  // If even the best point by itself cannot be bounded above the goal, no domain that holds it ever will.
  void examine_best_point() {
    const Candidate& best = search_.best();
    if (finished() || best.point.empty() || (!can_judge() && has_work())) return;
    Engine<double> engine(problem_.graph, problem_.graph.template weights<double>(), search_.control);
    engine.domain.region.set_box(best.point, best.point);
    engine.domain.start();
    engine.deadline = search_.deadline;
    RowBounds at_point;
    at_point.reset(problem_.rows.count(), 0, false);
    for (const Method& method : {kCrownIbp, kCrown}) {
      engine.bound_neurons(method);
      engine.bound_rows(problem_.rows, problem_.clauses[best.clause], method, at_point);
      unprovable_ = std::ranges::max(at_point.lower) <= search_.goal();
      if (!unprovable_) break;
    }
    resolution_ = kRoundingTerms * std::ranges::max(at_point.rounding) + kLineRounding;
  }

  // At a tie neither a proof nor a clear witness can come. Otherwise the time that a caller grants is spent
  // looking for a witness, but without a limit the search has to end by itself.
  bool should_give_up(double gap_before) {
    if (!can_judge()) return false;
    const bool hopeless = !can_prove() || bound_ == -kInfinity;
    const bool endless = search_.deadline.remaining() == kInfinity && stalled(gap_before, gap(bound_));
    gave_up_ = at_tie() || (unprovable_ && !search_.options.persist);
    return gave_up_ || (endless && (hopeless || within_rounding(bound_)));
  }

  bool within_rounding(double bound) const {
    return gap(bound) < kRoundingTerms / 2 * std::ranges::max(bounds_.rounding) + kLineRounding;
  }

  bool neurons_need_float64() const {
    if (!kSingle || !can_judge() || !neurons_ || inputs_lead()) return false;
    return stalled(neurons_gap_before_, gap(neurons_->bound())) && within_rounding(neurons_->bound());
  }

  SearchState& search_;
  const Problem& problem_;
  const int free_;
  std::unique_ptr<DualLog> log_;
  Engine<T> engine_;
  Falsifier falsifier_;
  RowBounds bounds_;
  std::vector<int> open_;      // clauses, weakest first
  double bound_ = -kInfinity;  // of those
  double closed_ = kInfinity;  // of the others
  double slice_ = 0;

  std::optional<InputSplits> inputs_;
  std::optional<NeuronSplits<T>> neurons_;
  std::optional<PhaseSearch<T>> phases_;
  bool neurons_begun_ = false, phases_considered_ = false;
  double neurons_gap_before_ = kInfinity, domains_per_second_ = 0;
  double domains_per_neuron_ = kFirstDomainsPerNeuron;

  double attack_seconds_ = 0;
  int attacks_ = 0, next_aim_ = 0;
  bool unprovable_ = false, gave_up_ = false;
  double resolution_ = 0;  // what rounding hides at the best point

  // For a proof: the clauses that the root closed, and the steps that closed the others.
  std::vector<std::pair<int, DualPoint>> closed_duals_;
  std::string steps_of_splits_;
  bool splits_need_root_ = false;
};

// Returns whether the result is final.
template <class T>
bool search_in(SearchState& search, SearchResult& result) {
  Schedule<T> schedule(search);
  schedule.run();
  result.bound = std::max(result.bound, schedule.bound());
  result.verdict = schedule.at_tie() ? Verdict::kTie : Verdict::kUnknown;
  if (search.writes_proof() && schedule.bound() > search.goal()) result.proof = schedule.proof();
  return schedule.is_final();
}

}  // namespace

SearchResult branch_and_bound(const Problem& problem, const SearchOptions& options, Control& control) {
  check(problem);
  SearchState search(problem, options, control);
  SearchResult result;
  if (!search_in<float>(search, result)) search_in<double>(search, result);
  result.point = search.best().point;
  result.domains = search.domains;
  if (search.found()) {
    result.verdict = Verdict::kSat;
  } else if (result.bound > search.goal()) {
    result.verdict = Verdict::kUnsat;
  } else if (search.deadline.passed()) {
    result.verdict = Verdict::kTimeout;
  }
  return result;
}

}  // namespace outerbound
