// The last step of a backward sweep: the first layer's product, and the minimum over the input's box. A few
// inputs' coefficients are summed in registers over all that reads them, so they need never be stored.
#pragma once

#include "kernels/sweep_loops.h"

namespace outerbound {
namespace {

inline constexpr int kMostTileInputs = 12;
template <int Vectors>
inline constexpr int kTileInputs =
    kTileRegisters / Vectors < kMostTileInputs ? kTileRegisters / Vectors : kMostTileInputs;

// So many coefficients wait in cache for the box. They are summed in two halves, which are then added.
inline constexpr int kMostStaged = 2 * (kNeuronsPerPartialSum - 1);

// Some readers of a group: the places of their coefficients, and of their rows in its matrix. As in a
// product, one list for all the runs leaves one loop whose length cannot be predicted.
struct Readers {
  static constexpr int kMost = 256;

  int slot[kMost + kLanes<int>], row[kMost + kLanes<int>];

  // Takes entries of the support from the runs, whose column leads from a neuron to its row. `next` is the
  // entry of the first run at which to go on.
  int fill(Support rows, const Run*& run, const Run* last, int& next) {
    int count = 0;
    do {
      store(slot + count, load(rows.slot + next));
      store(row + count, load(rows.neuron + next) + run->column);
      count += smaller(kLanes<int>, run->end - next);
      next += kLanes<int>;
      if (next < run->end) continue;
      if (++run == last) break;
      next = run->begin;
    } while (count <= kMost);
    return count;
  }
};

// The coefficients of some consecutive inputs of a group. Inlined, it would lose registers to its caller.
template <class T, int Vectors, int Inputs>
[[gnu::noinline]] void input_tile(const InputStep<T>& p, const Run* last, const T* weights,
                                  std::ptrdiff_t stride, T* staged) {
  // A few sums alone would wait for each other's latency, so a small tile keeps two sets.
  constexpr int kSets = Inputs * Vectors <= 6 ? 2 : 1;
  const T* const outputs = p.outputs;
  Vector<T> nu[kSets][Inputs][Vectors] = {};
  Readers readers;  // NOLINT(cppcoreguidelines-pro-type-member-init): fill() writes what is read
  const Run* run = p.readers;
  for (int next = run->begin; run != last;) {
    const std::ptrdiff_t count = readers.fill(p.rows, run, last, next);
    for (std::ptrdiff_t first = 0; first < count; first += kSets) {
      OUTERBOUND_UNROLL for (int set = 0; set < kSets; ++set) {
        // Past the end, the last reader comes again and counts for nothing.
        const bool counts = set == 0 || first + set < count;
        const std::ptrdiff_t k = first + (counts ? set : 0);
        const T* const row = weights + readers.row[k] * stride;
        const T* const output = counts ? outputs + at<T, Vectors>(readers.slot[k], 0) : kZeros<T>;
        // The live rows of a wide matrix are too many for the processor to follow.
        if (Inputs > 4) __builtin_prefetch(row + 128 / sizeof(T));  // NOLINT(bugprone-sizeof-expression)
        Vector<T> lambda[Vectors];
        OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) lambda[v] = load(output + at<T, Vectors>(0, v));
        OUTERBOUND_UNROLL for (int i = 0; i < Inputs; ++i) {
          OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) nu[set][i][v] += row[i] * lambda[v];
        }
      }
    }
  }
  OUTERBOUND_UNROLL for (int i = 0; i < Inputs; ++i) {
    OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v)
        store(staged + at<T, Vectors>(i, v), kSets == 1 ? nu[0][i][v] : nu[0][i][v] + nu[kSets - 1][i][v]);
  }
}

template <class T, int Vectors>
class InputProduct {
 public:
  explicit InputProduct(const InputStep<T>& step) : p_(step) {}

  int run() {
    const int groups = find_groups();
    for (int index = 0; index < groups; ++index) {
      p_.is_listed[p_.listed[index]] = 0;
      take_group(p_.table.groups + p_.listed[index]);
    }
    flush();
    return kept_;
  }

 private:
  // Finds where each stencil's entries begin in the support, and lists the groups that those stencils read.
  int find_groups() {
    const InputStep<T> p = p_;
    const double per_neuron = 1.0 / p.table.height;
    const auto stencil_of = [&](int k) { return static_cast<int>((p.rows.neuron[k] + 0.5) * per_neuron); };
    const int first = first_stencil_ = stencil_of(0);
    const int last = last_stencil_ = stencil_of(p.rows.count - 1) + 1;
    for (int stencil = first; stencil <= last; ++stencil) p.begins[stencil] = 0;
    for (int k = 0; k < p.rows.count; ++k) p.begins[stencil_of(k) + 1] = k + 1;
    int count = 0;
    for (int stencil = first, begin = 0; stencil < last; ++stencil) {
      const int end = p.begins[stencil + 1];
      p.begins[stencil + 1] = begin = larger(begin, end);
      if (end == 0) continue;
      for (int i = p.table.first_read[stencil]; i < p.table.first_read[stencil + 1]; ++i) {
        const int group = p.table.read[i];
        p.listed[count] = group;
        count += 1 - p.is_listed[group];
        p.is_listed[group] = 1;
      }
    }
    return count;
  }

  void take_group(const InputGroup* group) {
    const int* const inputs = p_.table.inputs + group->first_input;
    const int size = group[1].first_input - group->first_input;
    Run* const readers = p_.readers;
    int count = 0;
    for (const Run* run = p_.table.runs + group->first_run; run != p_.table.runs + group[1].first_run;
         ++run) {
      const auto begin_of = [&](int stencil) {
        return p_.begins[smaller(larger(stencil, first_stencil_), last_stencil_)];
      };
      readers[count] = {begin_of(run->begin), begin_of(run->end),
                        (run->column - run->begin) * p_.table.height};
      count += static_cast<int>(readers[count].begin < readers[count].end);
    }
    tiles(readers + count, p_.weights + group->weights, size, inputs, size);
  }

  template <int Inputs = kTileInputs<Vectors>>
  [[gnu::always_inline]] void tiles(const Run* last, const T* weights, int stride, const int* inputs,
                                    int count) {
    for (; count >= Inputs; count -= Inputs, inputs += Inputs, weights += Inputs) {
      if (waiting_ + Inputs > kMostStaged) flush();
      input_tile<T, Vectors, Inputs>(p_, last, weights, stride, staged_ + at<T, Vectors>(waiting_, 0));
      __builtin_memcpy(inputs_ + waiting_, inputs, Inputs * sizeof(int));
      waiting_ += Inputs;
    }
    if constexpr (Inputs > 1) {
      if (count > 0)
        tiles<(Inputs > 6 ? 6 : Inputs > 4 ? 4 : Inputs - 1)>(last, weights, stride, inputs, count);
    }
  }

  [[gnu::noinline]] void flush() {
    const Extent<T>* const extents = p_.extents;
    const std::ptrdiff_t count = waiting_;
    BoxSums<T, Vectors> even;
    BoxSums<T, Vectors> odd;
    for (std::ptrdiff_t i = 0; i + 1 < count; i += 2) {
      even.add(extents[inputs_[i]], staged_ + at<T, Vectors>(i, 0));
      odd.add(extents[inputs_[i + 1]], staged_ + at<T, Vectors>(i + 1, 0));
    }
    if (count % 2 == 1) even.add(extents[inputs_[count - 1]], staged_ + at<T, Vectors>(count - 1, 0));
    even.add(odd);
    even.add_to(p_.totals);
    waiting_ = 0;
    T* const coefficients = p_.coefficients;
    if (coefficients == nullptr) return;
    int* const kept = p_.kept + kept_;
    kept_ += static_cast<int>(count);
    for (std::ptrdiff_t i = 0; i < count; ++i) {
      T* const place = coefficients + at<T, Vectors>(kept[i] = inputs_[i], 0);
      OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v)
          store(place + at<T, Vectors>(0, v), load(staged_ + at<T, Vectors>(i, v)));
    }
  }

  alignas(kVectorBytes) T staged_[kMostStaged * Vectors * kLanes<T>];
  int inputs_[kMostStaged];
  const InputStep<T> p_;
  int first_stencil_ = 0, last_stencil_ = 0, waiting_ = 0, kept_ = 0;
};

template <class T, int Vectors>
int reach_input(const InputStep<T>& step) {
  return InputProduct<T, Vectors>(step).run();
}

}  // namespace
}  // namespace outerbound
