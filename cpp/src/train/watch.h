// A layer whose neurons' bounds enter a loss, either one by one or through sums over them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/kernels.h"

namespace outerbound {

// Bounds of a layer's z, in which a neuron's samples follow one another.
template <class T>
struct NeuronBounds {
  const T *lower, *upper;
  std::ptrdiff_t stride = 1;
};

struct Watch {
  // The sums of the radii and of the centres. Then, for the neurons above zero and for those below it,
  // their number and the sums of their centres and of the centres' squares.
  static constexpr int kMoments = 8;

  int layer = 0, size = 0;
  // Each may be null. Bounds are (sample, end, neuron) and moments (sample, moment), while `by_moments`
  // serves all samples.
  double *bounds = nullptr, *moments = nullptr;
  const double *by_bounds = nullptr, *by_moments = nullptr;

  bool pulls() const { return by_bounds != nullptr || by_moments != nullptr; }

  // For the samples [first, first + count).
  template <class T>
  void read(std::int64_t first, int count, NeuronBounds<T> z) const {
    for (int lane = 0; bounds != nullptr && lane < count; ++lane) {
      double* const own = bounds + 2 * (first + lane) * size;
      for (int j = 0; j < size; ++j) {
        own[j] = z.lower[j * z.stride + lane];
        own[size + j] = z.upper[j * z.stride + lane];
      }
    }
    if (moments == nullptr) return;
    std::array<std::array<T, kMaxLanes>, kMoments> sums{};
    for (int j = 0; j < size; ++j) {
      for (int lane = 0; lane < count; ++lane) {
        const T lower = z.lower[j * z.stride + lane];
        const T upper = z.upper[j * z.stride + lane];
        const T centre = (upper + lower) / 2;
        const auto tally = [&](int moment, T member) {
          sums[moment][lane] += member;
          sums[moment + 1][lane] += member * centre;
          sums[moment + 2][lane] += member * centre * centre;
        };
        sums[0][lane] += (upper - lower) / 2;
        sums[1][lane] += centre;
        tally(2, lower > 0 ? T{1} : T{0});
        tally(5, upper < 0 ? T{1} : T{0});
      }
    }
    for (int lane = 0; lane < count; ++lane) {
      for (int i = 0; i < kMoments; ++i) moments[(first + lane) * kMoments + i] = sums[i][lane];
    }
  }

  // Calls add(neuron, lane, by_lower, by_upper).
  template <class T, class Add>
  void pull(std::int64_t first, int count, NeuronBounds<T> z, Add add) const {
    for (int lane = 0; by_bounds != nullptr && lane < count; ++lane) {
      const double* const own = by_bounds + 2 * (first + lane) * size;
      for (int j = 0; j < size; ++j) add(j, lane, static_cast<T>(own[j]), static_cast<T>(own[size + j]));
    }
    if (by_moments == nullptr) return;
    std::array<T, kMoments> by{};
    for (int i = 0; i < kMoments; ++i) by[i] = static_cast<T>(by_moments[i]);
    for (int j = 0; j < size; ++j) {
      for (int lane = 0; lane < count; ++lane) {
        const T lower = z.lower[j * z.stride + lane];
        const T upper = z.upper[j * z.stride + lane];
        const T if_active = by[3] + by[4] * (upper + lower);
        const T if_inactive = by[6] + by[7] * (upper + lower);
        const T by_centre = by[1] + (lower > 0 ? if_active : T{0}) + (upper < 0 ? if_inactive : T{0});
        add(j, lane, (by_centre - by[0]) / 2, (by_centre + by[0]) / 2);
      }
    }
  }
};

}  // namespace outerbound
