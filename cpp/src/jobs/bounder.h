// One region, bounded again and again while its neurons are restricted: what another verifier's search
// calls. It checks every argument, and allocates only when it is made and when it makes a snapshot.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "graph/graph.h"

namespace outerbound {

class Bounder {
 public:
  struct Snapshot {
    virtual ~Snapshot() = default;
  };

  struct Answer {
    std::span<double> lower;               // by row
    std::span<double> slopes, intercepts;  // (row, input) and by row, or both empty
  };

  static std::unique_ptr<Bounder> make(std::shared_ptr<const Graph> graph, std::string_view method,
                                       bool in_double, int threads);
  virtual ~Bounder() = default;
  virtual const Graph& graph() const = 0;

  // Both forget all restrictions. The arrays have an entry per input; those of `clip` may be null.
  virtual void set_box(const double* lower, const double* upper) = 0;
  virtual void set_ball(const double* centre, double radius, double norm, const double* clip_lower,
                        const double* clip_upper) = 0;

  // From now on only inputs count at which the z of neurons first, first + 1, ... lie in these ranges.
  virtual void tighten(int layer, int first, std::span<const double> lower,
                       std::span<const double> upper) = 0;
  // `rows` is (row, output). With `refresh`, the layers after a tightened one are bounded again.
  // `poll` is called now and then, and may throw to interrupt.
  virtual void bound(std::span<const double> rows, bool refresh, const Answer& answer,
                     const std::function<void()>& poll = {}) = 0;
  // What is known of a layer's z.
  virtual void read(int layer, double* lower, double* upper) const = 0;

  // A snapshot fits every bounder of the same graph, method and precision.
  virtual std::unique_ptr<Snapshot> make_snapshot() const = 0;
  virtual void save(Snapshot& snapshot) const = 0;
  virtual void restore(const Snapshot& snapshot) = 0;
};

}  // namespace outerbound
