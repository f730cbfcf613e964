// An elementwise function and its enclosures. `j` is the neuron, for functions with a parameter each.
#pragma once

#include <memory>

#include "base/buffer.h"
#include "base/rounding.h"

namespace outerbound {

enum class Side { kLower, kUpper };

// Which enclosing lines to start from: those of least area (CROWN), or parallel ones (Wong and Kolter).
enum class SlopeRule { kLeastArea, kParallel };

struct Range {
  double lower, upper;
};

// A slope with its derivatives by the ends of the interval, which training needs.
struct Slope {
  double value = 0, by_lower = 0, by_upper = 0;
};

// The line slope * z + intercept, which meets the function at z = `at`.
struct Touch {
  double intercept, at;
};

// What lets the engine treat most neurons without a call.
struct Shortcuts {
  double zero_up_to = -kInfinity;            // f(z) = 0 for z at most this
  Range identity{kInfinity, -kInfinity};     // f(z) = z here
  bool lower_lines_pivot_on_origin = false;  // with any slope in [0, 1], under one best upper line
  bool clamps = false;                       // elsewhere f(z) is the nearer end of `identity`
  bool jumps = false;
};

class Activation {
 public:
  explicit Activation(Shortcuts known = {}) : shortcuts(known) {}
  virtual ~Activation() = default;
  Activation(const Activation&) = delete;
  Activation& operator=(const Activation&) = delete;

  // Only these two must be rigorous: the range over [l, u], and for any slope an intercept that puts
  // the line on the given side of f throughout [l, u]. A poor slope costs tightness, never soundness.
  virtual Range range(int j, double l, double u) const = 0;
  virtual Touch touch(int j, double slope, double l, double u, Side side) const = 0;

  // Whether all of [l, u] is in the function's domain. If not, no bound holds.
  virtual bool is_defined(double /*l*/, double /*u*/) const { return true; }

  // Encloses (f(b) - f(a)) / (b - a) for a and b in [l, u], rigorously. The ends may be infinite.
  virtual Range slopes(int /*j*/, double /*l*/, double /*u*/) const { return {-kInfinity, kInfinity}; }

  virtual double value(int j, double z) const = 0;
  virtual double derivative(int j, double z) const = 0;
  virtual bool is_straight(int j, double l, double u) const = 0;
  virtual Slope slope(int j, double l, double u, Side side, SlopeRule rule) const = 0;
  // The slopes of the convex hull's side; any other line is dominated.
  virtual Range useful_slopes(int j, double l, double u, Side side) const = 0;
  // Where a search should split [l, u].
  virtual double split_point(int j, double l, double u) const = 0;
  // Where the lower half ends and the upper begins. At a jump they are neighbouring floats, and the numbers
  // in between belong to the half that shares their value, whose end is thus open.
  virtual Range halves(int j, double l, double u) const {
    const double z = split_point(j, l, u);
    return {z, z};
  }

  // Replaces z by f(z) in a block of points, and stores f'(z) if `derivatives` is not null.
  virtual void apply(int neurons, int lanes, float* z, float* derivatives) const {
    apply_each(neurons, lanes, z, derivatives);
  }
  virtual void apply(int neurons, int lanes, double* z, double* derivatives) const {
    apply_each(neurons, lanes, z, derivatives);
  }

  bool is_total() const { return is_defined(-kInfinity, kInfinity); }
  bool is_relu() const {
    return shortcuts.clamps && shortcuts.identity.lower == 0 && shortcuts.identity.upper == kInfinity;
  }
  bool is_identity() const {
    return shortcuts.identity.lower == -kInfinity && shortcuts.identity.upper == kInfinity;
  }

  const Shortcuts shortcuts;

 protected:
  // The slope between p and q, of which only the interval's own ends move with it.
  Slope chord(int j, double p, double q, double l, double u) const {
    if (!(p < q)) return {derivative(j, p)};
    const double slope = (value(j, q) - value(j, p)) / (q - p);
    return {slope, p == l ? (slope - derivative(j, p)) / (q - p) : 0,
            q == u ? (derivative(j, q) - slope) / (q - p) : 0};
  }

 private:
  template <class T>
  void apply_each(int neurons, int lanes, T* z, T* derivatives) const {
    for (int j = 0; j < neurons; ++j) {
      for (std::ptrdiff_t i = offset(j, lanes); i < offset(j + 1, lanes); ++i) {
        if (derivatives != nullptr) derivatives[i] = static_cast<T>(derivative(j, z[i]));
        z[i] = static_cast<T>(value(j, z[i]));
      }
    }
  }
};

using ActivationPtr = std::shared_ptr<const Activation>;
ActivationPtr make_identity();

}  // namespace outerbound
