// Outward rounding without switching rounding modes. docs/guarantee.md has the analysis.
#pragma once

#include <cfenv>
#include <cmath>
#include <limits>

namespace outerbound {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// One operation errs by at most kUnit times its result, or by kUnderflow if that is subnormal.
template <class T>
inline constexpr double kUnit = std::numeric_limits<T>::epsilon() / 2.0;
template <class T>
inline constexpr double kUnderflow = std::numeric_limits<T>::denorm_min();
// Covers millions of underflows, and is not subnormal itself, which would be slow.
template <class T>
inline constexpr double kTiny = std::numeric_limits<T>::min();

// Bounds the relative error of n roundings, also when measured against a sum that was itself
// computed with n roundings. That is why it is a little above the usual n u / (1 - n u).
template <class T>
double gamma(double n) {
  const double share = n * kUnit<T>;
  return share < 0.125 ? share / (1 - 4 * share) : kInfinity;
}

// Undo the rounding of the one operation that gave x.
template <class T>
T step_down(T x) {
  return x - (std::abs(x) * std::numeric_limits<T>::epsilon() + std::numeric_limits<T>::denorm_min());
}
template <class T>
T step_up(T x) {
  return -step_down(-x);
}

// A T that is not above x: x itself where T holds it, and minus infinity for NaN or overflow.
template <class T>
T below(double x) {
  const auto nearest = static_cast<T>(x);
  const T result = nearest > x ? step_down(nearest) : nearest;
  return result < std::numeric_limits<T>::infinity() ? result : -std::numeric_limits<T>::infinity();
}
template <class T>
T above(double x) {
  return -below<T>(-x);
}

// Rounding to nearest with gradual underflow, whatever another library left this thread in.
class DefaultFloats {
 public:
  DefaultFloats() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloats() { std::fesetenv(&saved_); }
  DefaultFloats(const DefaultFloats&) = delete;
  DefaultFloats& operator=(const DefaultFloats&) = delete;

 private:
  std::fenv_t saved_{};
};

}  // namespace outerbound
