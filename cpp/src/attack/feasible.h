// A region as an attack sees it: rounded inward, so that every point lies in what the caller asked for.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "bounds/region.h"

namespace outerbound {

// SplitMix64, because the standard distributions differ from one library to the next.
class Random {
 public:
  Random() = default;
  Random(std::uint64_t seed, std::uint64_t stream) : state_(seed) {
    state_ = next() ^ stream;
    state_ = next();
  }
  // In [0, 1).
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }

 private:
  std::uint64_t next() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  std::uint64_t state_ = 0;
};

class Feasible {
 public:
  void read(const Regions& regions, std::int64_t sample);
  const std::vector<double>& centre() const { return centre_; }
  const std::vector<double>& lower() const { return lower_; }
  const std::vector<double>& upper() const { return upper_; }

  bool is_l1() const { return norm_ == 1; }
  // Makes a ball so many times as large as it was read, within the same box.
  void inflate(double factor) { radius_ = factor * given_radius_; }

  // These two keep x in the region up to rounding.
  void draw(Random& random, std::span<double> x) const;
  // A rate of 1 leads from the centre to the boundary. The gradient is overwritten.
  void ascend(std::span<float> gradient, double rate, std::span<double> x) const;
  // The nearest point for boxes and the norms 1, 2 and infinity; otherwise one on the way to the centre.
  void project(std::span<double> x) const;
  // Makes x a member exactly, and float32 if the region's samples are.
  void settle(std::span<double> x) const;

 private:
  int size() const { return static_cast<int>(centre_.size()); }
  double room(int i, double towards) const {
    return towards > centre_[i] ? upper_[i] - centre_[i] : centre_[i] - lower_[i];
  }
  double distance(std::span<const double> x) const;
  double l1_threshold(std::span<const double> x) const;
  double l2_scale(std::span<const double> x) const;
  void scale(double factor, std::span<double> x) const;
  void clip(std::span<double> x) const;

  std::vector<double> centre_, lower_, upper_;
  double norm_ = kInfinity, radius_ = 0, given_radius_ = 0, widest_ = 0;
  bool single_ = false;
};

}  // namespace outerbound
