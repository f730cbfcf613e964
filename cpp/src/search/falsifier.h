// Looks for unsafe points by signed gradient descent on a clause's rows, one point per lane.
#pragma once

#include <random>
#include <vector>

#include "graph/evaluator.h"
#include "search/hunt.h"

namespace outerbound {

class Falsifier {
 public:
  Falsifier(Hunt& hunt, int seed);

  // Starts a block of points, which are then placed input by input and aimed at a clause each.
  void begin(int points);
  void place(int lane, int input, double x) {
    evaluator_.values(0)[offset(input, lanes_) + lane] = static_cast<float>(x);
  }
  void aim(int lane, int clause) { clauses_[lane] = clause; }
  int max_points() const { return evaluator_.max_points(); }

  // Offers every unsafe point on the way. The first step is `stride` times the region's width.
  void descend(int steps, double stride = 0);
  // The least value of the clause's greatest row that any lane saw.
  double best() const { return best_; }

  // One block of random starts, spread over the clauses from index `first` on.
  void restart(std::span<const int> clauses, int first, int points, int steps);

 private:
  void project();
  void judge(bool with_gradient);

  Hunt& hunt_;
  Evaluator<float> evaluator_;
  std::minstd_rand random_;
  std::vector<int> clauses_;
  std::vector<double> point_;
  Buffer<float> velocity_;
  int lanes_ = 0;
  double best_ = kInfinity;
};

}  // namespace outerbound
