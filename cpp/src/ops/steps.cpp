// Functions that rise in jumps: sign, floor, ceil, round, and the unit step of a comparison.
#include <algorithm>
#include <array>
#include <span>
#include <tuple>

#include "ops/ops.h"

namespace outerbound {
namespace {

// Past this, neighbouring jumps are no longer told apart.
constexpr double kLargest = 0x1p50;

// The stairs are alike, so against any line the extremes lie at the ends or at the first or last jump.
class Staircase final : public Activation {
 public:
  using Function = double (*)(double);

  // It jumps at `offset`, and if it `repeats` at every whole distance from there.
  Staircase(Function function, double offset, bool repeats)
      : Activation({.jumps = true}), function_(function), offset_(offset), repeats_(repeats) {}

  double value(int /*j*/, double z) const override { return function_(z); }
  double derivative(int /*j*/, double /*z*/) const override { return 0; }
  Range range(int j, double l, double u) const override { return {value(j, l), value(j, u)}; }
  bool is_straight(int j, double l, double u) const override { return value(j, l) == value(j, u); }

  Range slopes(int j, double l, double u) const override { return {0, is_straight(j, l, u) ? 0 : kInfinity}; }

  Touch touch(int /*j*/, double slope, double l, double u, Side side) const override {
    const double sign = side == Side::kLower ? 1 : -1;
    Touch least{kInfinity, l};
    Storage storage;
    // The slack also covers the step to the next float, which an open end needs.
    for (const auto [z, x] : corners(l, u, side, storage)) {
      const double slack =
          slope == 0 ? 0 : 8 * kUnit<double> * (std::abs(x) + std::abs(slope * z)) + kTiny<double>;
      const double gap = below<double>(sign * (x - slope * z) - slack);
      if (gap < least.intercept) least = {gap, z};
    }
    return {sign * least.intercept, least.at};
  }

  // The edge of the convex hull at the midpoint.
  Slope slope(int j, double l, double u, Side side, SlopeRule rule) const override {
    if (is_straight(j, l, u)) return {};
    if (rule == SlopeRule::kParallel) return edge({l, value(j, l)}, {u, value(j, u)}, l, u);
    const double middle = l / 2 + u / 2;
    Storage storage;
    const std::span<const Corner> points = corners(l, u, side, storage);
    Slope best;
    double least = kInfinity;
    for (const Corner& p : points) {
      for (const Corner& q : points) {
        if (!(p.z < middle && middle <= q.z)) continue;
        const Slope candidate = edge(p, q, l, u);
        const double height = (side == Side::kLower ? 1 : -1) * (p.x + candidate.value * (middle - p.z));
        if (height < least) std::tie(least, best) = std::pair(height, candidate);
      }
    }
    return best;
  }

  Range useful_slopes(int /*j*/, double l, double u, Side side) const override {
    Storage storage;
    const std::span<const Corner> points = corners(l, u, side, storage);
    double steepest = 0;
    for (std::size_t i = 1; i < points.size(); ++i)
      steepest = std::max(steepest, edge(points[i - 1], points[i], l, u).value);
    return {0, steepest};
  }

  double split_point(int /*j*/, double l, double u) const override {
    const double middle = l / 2 + u / 2;
    const double jump = repeats_ ? std::round(middle - offset_) + offset_ : offset_;
    return l < jump && jump < u ? jump : middle;
  }

  Range halves(int j, double l, double u) const override {
    const double inner = split_point(j, l, u);
    for (const double z : {inner, l, u}) {
      const double before = std::nextafter(z, -kInfinity);
      const double after = std::nextafter(z, kInfinity);
      const bool is_jump = repeats_ ? std::abs(z) < kLargest && z == std::floor(z) + offset_ : z == offset_;
      if (is_jump && z < u && function_(z) != function_(after)) return {z, after};
      if (is_jump && l < z && function_(before) != function_(z)) return {before, z};
    }
    return {inner, inner};
  }

  void apply(int neurons, int lanes, float* z, float* derivatives) const override {
    apply_with_surrogate(offset(neurons, lanes), z, derivatives);
  }
  void apply(int neurons, int lanes, double* z, double* derivatives) const override {
    apply_with_surrogate(offset(neurons, lanes), z, derivatives);
  }

 private:
  struct Corner {
    double z, x;
  };
  using Storage = std::array<Corner, 4>;

  // The ends, and each of the two jumps at the level that the side must pass: the one before it for a
  // lower line, and the one after it for an upper line.
  std::span<const Corner> corners(double l, double u, Side side, Storage& storage) const {
    const double beside = side == Side::kLower ? -0.25 : 0.25;
    if (repeats_ && !(std::max(-l, u) < kLargest)) {
      storage = {{{l, l + 8 * beside * (1 + std::abs(l) / kLargest)},
                  {u, u + 8 * beside * (1 + std::abs(u) / kLargest)}}};
      return {storage.data(), 2};
    }
    Range jumps{offset_, offset_};
    if (repeats_) {
      jumps = {std::floor(l) + offset_, std::ceil(u) + offset_};
      while (jumps.lower < l || (side == Side::kLower && jumps.lower == l)) ++jumps.lower;
      while (jumps.upper > u || (side == Side::kUpper && jumps.upper == u)) --jumps.upper;
    }
    std::size_t count = 0;
    storage[count++] = {l, function_(l)};
    for (const double jump : {jumps.lower, jumps.upper}) {
      const bool inside = side == Side::kLower ? l < jump && jump <= u : l <= jump && jump < u;
      if (inside) storage[count++] = {jump, function_(jump + beside)};
    }
    storage[count++] = {u, function_(u)};
    return {storage.data(), count};
  }

  // A steeper line would gain nothing, and cost its slope times the rounding of z.
  static Slope edge(const Corner& p, const Corner& q, double l, double u) {
    const double run = q.z - p.z;
    if (!(run > 1e-6 * (u - l)) || !(run > 1e-30)) return {};
    const double slope = (q.x - p.x) / run;
    return {slope, p.z == l ? slope / run : 0, q.z == u ? -slope / run : 0};
  }

  // The true derivative is zero, which would stop every attack. So it gets that of a smoothed function.
  template <class T>
  void apply_with_surrogate(std::ptrdiff_t count, T* z, T* derivatives) const {
    for (std::ptrdiff_t i = 0; i < count; ++i) {
      if (derivatives != nullptr) derivatives[i] = repeats_ ? 1 : 1 / (1 + std::abs(z[i]));
      z[i] = static_cast<T>(function_(z[i]));
    }
  }

  Function function_;
  double offset_;
  bool repeats_;
};

ActivationPtr staircase(Staircase::Function function, double offset, bool repeats) {
  return std::make_shared<Staircase>(function, offset, repeats);
}

}  // namespace

ActivationPtr make_floor() {
  return staircase([](double z) { return std::floor(z); }, 0, true);
}

ActivationPtr make_ceil() {
  return staircase([](double z) { return std::ceil(z); }, 0, true);
}

// Ties go to the even neighbour, since the core rounds to nearest.
ActivationPtr make_round() {
  return staircase([](double z) { return std::nearbyint(z); }, 0.5, true);
}

// NaN stays NaN in these two.
ActivationPtr make_sign() {
  return staircase([](double z) { return z > 0 ? 1 : z < 0 ? -1 : z; }, 0, false);
}

ActivationPtr make_step() {
  return staircase([](double z) { return z > 0 ? 1 : z <= 0 ? 0 : z; }, 0, false);
}

}  // namespace outerbound
