// Splits neurons (beta-CROWN). Every domain shares the root's neuron bounds and live neurons, so a
// block holds one domain per lane, each with its own slopes, splits and multipliers.
#pragma once

#include <memory>
#include <vector>

#include "bounds/duals.h"
#include "search/state.h"
#include "search/tuning.h"

namespace outerbound {

template <class T>
struct Branch {
  Split split;
  LaneEntry<T> entry;
};

template <class T>
struct Subdomain {
  int objective = 0;  // a clause, or an end in the brancher's layer
  double bound = -kInfinity, priority = 0;
  std::vector<Branch<T>> branches;
  std::vector<double> mix;  // the weights of the clause's rows
  std::shared_ptr<const std::vector<T>> slopes;
  std::vector<Branch<T>> halves;  // its next split; none for a root or a leaf
  SplitTree* tree = nullptr;      // its place in a proof

  double bytes() const {
    return 256.0 + 1.0 * sizeof(Branch<T>) * (count_of(branches) + 2) +
           1.0 * sizeof(T) * (slopes ? count_of(*slopes) : 0);
  }
};

template <class T>
class Brancher {
 public:
  // Bounds clauses, or with a layer the ends of its neurons. A proof needs the root's `lines`.
  Brancher(SearchState& search, const Domain<T>& root, BranchingOptions options, int layer = 0,
           std::shared_ptr<const SharedLines> lines = nullptr);

  // So many domains fill a block with their halves.
  int batch() const { return root_.kernels().vector_lanes; }
  // Bounds the halves of each domain, or a root itself, and chooses the next split of those still open.
  std::span<Subdomain<T>> expand(std::span<const Subdomain<T>> parents);
  // Its layer 0 holds each returned domain's minimiser.
  const Sweep<T>& sweep() const { return sweep_; }

 private:
  struct Choice {
    double score;
    int layer, curved;
    T nu;
    double kept;  // of its slack, which a split gives up
  };

  void sweep_nodes();
  void optimise(int steps, double first_rate, double last_rate);
  void keep_slack();
  void raise(int lane, double bound, bool counts_slack);
  void log(int lane, double bound, bool counts_slack);
  void remix(double rate);
  void rank_candidates();
  Range range_of(const Subdomain<T>& node, int layer, int curved) const;
  Branch<T> half(int lane, const Choice& choice, int side) const;
  void look_ahead();

  SearchState& search_;
  const Domain<T>& root_;
  BranchingOptions options_;
  int layer_, top_;
  double goal_ = 0;  // for the ends of neurons it stays 0, beyond which a ReLU is straight
  Sweep<T> sweep_;
  Duals<T> duals_;
  SlackBound<T> slack_;
  bool has_slack_ = false;
  int slack_pause_ = 0;
  std::shared_ptr<const SharedLines> lines_;
  Rows rows_;
  std::vector<int> members_;
  std::vector<double> mixed_;
  std::vector<Subdomain<T>> nodes_;
  std::vector<std::vector<Choice>> candidates_;
};

}  // namespace outerbound
