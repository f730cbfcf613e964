// The proof of input splits: each box has its own lemmas, closes or clips some clauses, and may be halved.
#pragma once

#include "search/state.h"

namespace outerbound {

struct BoxProof {
  std::string steps;
  std::vector<BoxProof> halves;
};

// The steps of a box and then those of its halves, the lower first.
std::string take_steps(BoxProof& root);

// One thread's notes on the box that it is bounding. Unless the search writes a proof, it does nothing.
class BoxLog {
 public:
  explicit BoxLog(SearchState& search)
      : search_(search), duals_(search.new_log(false)), writer_(search.problem.names) {}

  DualLog* duals() const { return duals_.get(); }
  void begin(BoxProof* proof);
  void close_by_row(int clause, int row);
  // The caller fills it.
  DualPoint* close_by_dual(int clause);
  // A mix of the planes of these rows shrank the clause's box, or left nothing of it.
  void clip(int clause, std::span<const int> rows, std::span<const double> shares, bool closes);

  // One of these two finishes the box.
  void end();
  std::array<BoxProof*, 2> split(int input, double value);

 private:
  void write_bounds();
  void keep_steps();

  SearchState& search_;
  std::unique_ptr<DualLog> duals_;
  ProofWriter writer_;
  BoxProof* proof_ = nullptr;
  std::vector<std::pair<int, DualPoint>> closed_;
  std::vector<Clipping> clippings_;
  std::vector<int> plane_rows_;
};

}  // namespace outerbound
