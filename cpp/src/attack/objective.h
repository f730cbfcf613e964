// What an attack wants of the network's output.
#pragma once

#include <cstdint>
#include <span>

#include "bounds/rows.h"

namespace outerbound {

struct Score {
  double loss;   // what this run climbs
  double merit;  // what ranks the points of all runs
  bool reached;  // the goal is met, by more than rounding is likely to undo
};

class Objective {
 public:
  virtual ~Objective() = default;
  // Fills in the direction of the loss's gradient by y. A run may be aimed at one of guards(), or at -1.
  virtual Score score(std::int64_t sample, int aim, std::span<const double> y,
                      std::span<double> gradient) const = 0;
  // Rows that rule the goal out while all of them are positive; none if there are no such rows.
  virtual void guards(std::int64_t /*sample*/, Rows& rows) const { rows.clear(); }
};

// kAuto is the cross-entropy, except that an aimed run takes the margin to its own rival.
enum class Loss : std::uint8_t { kAuto, kCrossEntropy, kMargin };

// Any class but the given one should win or, if `targeted`, that very class.
// The merit is the margin by which it does.
class Misclassification final : public Objective {
 public:
  Misclassification(std::span<const std::int64_t> classes, int outputs, Loss loss, bool targeted = false);
  Score score(std::int64_t sample, int aim, std::span<const double> y,
              std::span<double> gradient) const override;
  void guards(std::int64_t sample, Rows& rows) const override;

 private:
  std::span<const std::int64_t> classes_;
  int outputs_;
  Loss loss_;
  bool targeted_;
};

// The output should move far from a reference, given as (sample, output). The merit is the distance.
class Deviation final : public Objective {
 public:
  Deviation(const double* references, double norm) : references_(references), norm_(norm) {}
  Score score(std::int64_t sample, int aim, std::span<const double> y,
              std::span<double> gradient) const override;

 private:
  const double* references_;
  double norm_;
};

}  // namespace outerbound
