// The strategy for many inputs: branch on neurons, over the root's neuron bounds.
#pragma once

#include <map>
#include <vector>

#include "search/brancher.h"
#include "search/falsifier.h"
#include "search/frontier.h"

namespace outerbound {

template <class T>
class NeuronSplits {
 public:
  // `root` must not change while this lives. `row_bounds` are the rows' bounds on it.
  NeuronSplits(SearchState& search, const Domain<T>& root, std::span<const int> open_clauses,
               std::span<const double> row_bounds);

  void run(Deadline until);
  bool exhausted() const { return frontier_.empty(); }
  bool can_prove() const { return frontier_.retired_bound() > search_.goal(); }
  double bound() const { return frontier_.bound(); }
  // The steps that follow the root's lemmas, once every clause is closed.
  std::string take_proof();

 private:
  struct Worker {
    Brancher<T> brancher;
    Falsifier falsifier;
    int blocks = 0;
  };

  void expand(Worker& worker, std::span<const Subdomain<T>> taken, std::vector<Subdomain<T>>& opened);
  void try_minimisers(Worker& worker, std::span<const Subdomain<T>> nodes);

  SearchState& search_;
  const Domain<T>& root_;
  Frontier<Subdomain<T>> frontier_;
  std::vector<Worker> workers_;
  std::map<int, SplitTree> trees_;  // by clause
};

}  // namespace outerbound
