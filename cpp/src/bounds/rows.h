// What a sweep bounds from below. An upper bound is a negated row.
#pragma once

#include <span>
#include <vector>

#include "base/buffer.h"

namespace outerbound {

// Linear functions of the network's output, stored sparsely because a margin has two entries.
class Rows {
 public:
  struct Entry {
    int output;
    double weight;
  };

  int count() const { return count_of(starts_) - 1; }
  std::span<const Entry> operator[](int row) const {
    return {entries_.data() + starts_[row], entries_.data() + starts_[row + 1]};
  }

  void reserve(int rows, int outputs) {
    entries_.reserve(offset(rows, outputs));
    starts_.reserve(rows + 1);
  }
  void clear() {
    entries_.clear();
    starts_.resize(1);
  }
  // Each output may occur once in a row.
  void add(int output, double weight) {
    if (weight != 0) entries_.push_back({output, weight});
  }
  void end_row() { starts_.push_back(entries_.size()); }

  void add_row(std::span<const double> weights, double sign = 1) {
    for (int output = 0; output < count_of(weights); ++output) add(output, sign * weights[output]);
    end_row();
  }

  // y[label] - y[k] for every other class k, ascending.
  void set_margins(int label, int classes) {
    clear();
    for (int rival = 0; rival < classes; ++rival) {
      if (rival == label) continue;
      add(label, 1);
      add(rival, -1);
      end_row();
    }
  }

 private:
  std::vector<Entry> entries_;
  std::vector<std::size_t> starts_{0};
};

// One end of a neuron's interval, as a single number: the row z for the lower, and -z for the upper.
constexpr int lower_end(int neuron) { return 2 * neuron; }
constexpr int upper_end(int neuron) { return 2 * neuron + 1; }
constexpr int neuron_of(int end) { return end / 2; }
constexpr bool is_upper(int end) { return end % 2 == 1; }

// The rows of one sweep, one per lane: `members` of `rows`, or else ascending ends in `layer`.
struct RowBlock {
  int layer;
  std::span<const int> members;
  const Rows* rows = nullptr;

  // The last layer whose activation the sweep crosses.
  int top() const { return rows != nullptr ? layer : layer - 1; }
};

}  // namespace outerbound
