// The strategy for few inputs: halve the box, and bound every neuron of each half again.
// Such networks are small and their margins often tiny, so this works in float64.
#pragma once

#include <memory>
#include <vector>

#include "bounds/engine.h"
#include "search/box_log.h"
#include "search/frontier.h"

namespace outerbound {

// The inputs whose intervals are wider than a rounding of their ends.
std::vector<int> free_inputs(const Region& region);

class InputSplits {
 public:
  InputSplits(SearchState& search, std::span<const int> open_clauses, double bound);
  ~InputSplits();
  InputSplits(const InputSplits&) = delete;
  InputSplits& operator=(const InputSplits&) = delete;

  void run(Deadline until);
  bool exhausted() const { return frontier_.empty(); }
  bool can_prove() const { return frontier_.retired_bound() > search_.goal(); }
  double bound() const { return frontier_.bound(); }
  // Once every clause is closed. It needs no lemmas from elsewhere.
  std::string take_proof() { return take_steps(proof_); }

 private:
  struct Node {
    double bound, priority;
    std::vector<Range> box;  // of the free inputs
    std::vector<int> clauses;
    std::shared_ptr<const std::vector<float>> neurons;  // the parent's bounds, as lower and upper ends
    BoxProof* proof = nullptr;

    double bytes() const;
  };
  class Splitter;

  SearchState& search_;
  std::vector<int> free_;
  Frontier<Node> frontier_;
  BoxProof proof_;
  std::vector<std::unique_ptr<Splitter>> splitters_;
};

}  // namespace outerbound
