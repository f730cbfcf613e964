// Gradients by weights, biases and lines. As in the interval step, the lanes of a weight's gradient
// hold a stencil's outputs, so that summing over rows or samples never crosses a vector.
#pragma once

#include "kernels/batch_loops.h"

namespace outerbound {
namespace {

// The outputs of a stencil that stay in registers together, in vectors.
inline constexpr int kBandVectors = kTileRegisters / 6;

template <class T, class V>
T lane_total(V value) {
  if constexpr (sizeof(V) == 2 * sizeof(T)) {
    return value[0] + value[1];
  } else {
    // NOLINTNEXTLINE(modernize-use-using): gcc drops this attribute from an alias
    typedef T Half __attribute__((vector_size(sizeof(V) / 2)));
    Half low;
    Half high;
    __builtin_memcpy(&low, &value, sizeof(Half));
    __builtin_memcpy(&high, reinterpret_cast<const char*>(&value) + sizeof(Half), sizeof(Half));
    return lane_total<T>(low + high);
  }
}

template <class T>
void sum_lanes(const SharedBlock<T>& given, T* sums, T* negated_sizes) {
  const SharedBlock<T> block = given;
  for (int k = 0; k < block.support.count; ++k) {
    const T* row = block.coefficients + static_cast<std::ptrdiff_t>(block.support.slot[k]) * block.lanes;
    Vector<T> sum{};
    Vector<T> size{};
    for (int lane = 0; lane < block.lanes; lane += kLanes<T>) {
      sum += load(row + lane) * load(block.shares + lane);
      size += absolute<T>(load(row + lane)) * load(block.shares + lane);
    }
    sums[block.support.neuron[k]] += lane_total<T>(sum);
    if (negated_sizes != nullptr) negated_sizes[block.support.neuron[k]] -= lane_total<T>(size);
  }
}

template <class T>
void line_adjoint(const LineAdjoint<T>& given) {
  const LineAdjoint<T> p = given;
  for (int k = 0; k < p.nu.support.count; ++k) {
    const std::ptrdiff_t curved = p.curved[p.nu.support.slot[k]];
    if (curved < 0) continue;
    Vector<T> sums[4] = {};
    for (int lane = 0; lane < p.nu.lanes; lane += kLanes<T>) {
      const Vector<T> nu = load(p.nu.coefficients + curved * p.nu.lanes + lane);
      const Vector<T> z = load(p.z + curved * p.nu.lanes + lane);
      const Vector<T> on_lower = larger(nu, Vector<T>{}) * load(p.nu.shares + lane);
      const Vector<T> on_upper = smaller(nu, Vector<T>{}) * load(p.nu.shares + lane);
      sums[0] += on_lower * z;
      sums[1] += on_upper * z;
      sums[2] += on_lower;
      sums[3] += on_upper;
    }
    Lines<T>& gradient = p.gradient[curved];
    gradient.lower_slope += lane_total<T>(sums[0]);
    gradient.upper_slope += lane_total<T>(sums[1]);
    gradient.lower_intercept += lane_total<T>(sums[2]);
    gradient.upper_intercept += lane_total<T>(sums[3]);
  }
}

// Calls visit(slot, column) for each live input of a stencil, with columns counted through all stencils.
template <class Visit>
void for_each_input(const Pattern& pattern, int index, Live live, Visit visit) {
  const Stencil* stencil = pattern.stencils + index;
  for (const Run* run = pattern.runs + stencil->first_run; run != pattern.runs + stencil[1].first_run;
       ++run) {
    const std::ptrdiff_t shift = stencil->column + run->column - run->begin;
    const int end = live.rank[run->end];
    for (int slot = live.rank[run->begin]; slot < end; ++slot) visit(slot, live.neuron[slot] + shift);
  }
}

// Entries [first, last) of an ascending list of outputs, which lie in `vectors` from `row` of a stencil.
struct Band {
  int stencil, row, vectors, first, last;
};

template <class T, int Vectors = kBandVectors, class Visit>
void for_each_band(const Pattern& pattern, const int* neuron, int count, Visit visit) {
  for (int first = 0, last = 0; first < count; first = last) {
    const int stencil = neuron[first] / pattern.height;
    const int top = stencil * pattern.height;
    const int row = (neuron[first] - top) / kLanes<T> * kLanes<T>;
    const int end = top + smaller(pattern.height, row + Vectors * kLanes<T>);
    while (last < count && neuron[last] < end) ++last;
    visit(Band{stencil, row, (neuron[last - 1] - top - row) / kLanes<T> + 1, first, last});
  }
}

// Writes a band's shared coefficients lane by lane, and returns a bit for each lane that has any. So rows
// whose receptive field misses the stencil are left out.
template <class T>
[[gnu::noinline]] std::uint64_t pack_band(const OuterProduct<T>& p, const Band& band, T* packed) {
  const SharedBlock<T> rows = p.rows;
  const int height = band.vectors * kLanes<T>;
  const T* row[2 * kBandVectors * kLanes<T>];
  for (int i = 0; i < height; ++i) row[i] = kZeros<T>;
  for (int k = band.first, top = band.stencil * p.pattern.height + band.row; k < band.last; ++k)
    row[rows.support.neuron[k] - top] =
        rows.coefficients + static_cast<std::ptrdiff_t>(rows.support.slot[k]) * rows.lanes;
  std::uint64_t used = 0;
  for (int base = 0; base < rows.lanes; base += kLanes<T>) {
    const Vector<T> shares = rows.shares != nullptr ? load(rows.shares + base) : splat(T{1});
    Vector<T> size{};
    for (int k = band.first; k < band.last; ++k)
      size += absolute<T>(
          load(rows.coefficients + static_cast<std::ptrdiff_t>(rows.support.slot[k]) * rows.lanes + base));
    const std::uint64_t bits = bits_of(size * shares != 0);
    used |= bits << base;
    // A sample's centres and radii are read together, if either has a gradient.
    if (bits == 0 && p.signs == nullptr) continue;
    for (int first = 0; first < height; first += kLanes<T>) {
      Vector<T> square[kLanes<T>];
      OUTERBOUND_UNROLL for (int i = 0; i < kLanes<T>; ++i) square[i] = shares * load(row[first + i] + base);
      transpose<T>(square);
      OUTERBOUND_UNROLL for (int i = 0; i < kLanes<T>; ++i)
          store(packed + (base + i) * height + first, square[i]);
    }
  }
  return used;
}

// The value times the sign of the weight, for numbers and vectors alike.
template <class V>
V signed_by(V weight, V value) {
  return weight > 0 ? value : weight < 0 ? -value : V{};
}

template <class T, int Vectors, int Columns>
void outer_tile(const T* packed, std::uint64_t used, const T* const* inputs, T* const* gradients) {
  Vector<T> sums[Columns][Vectors] = {};
  for (; used != 0; used &= used - 1) {
    const std::ptrdiff_t lane = __builtin_ctzll(used);
    OUTERBOUND_UNROLL for (int c = 0; c < Columns; ++c) {
      const T x = inputs[c][lane];
      OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) sums[c][v] +=
          x * load(packed + at<T, Vectors>(lane, v));
    }
  }
  OUTERBOUND_UNROLL for (int c = 0; c < Columns; ++c) {
    T* const gradient = gradients[c];
    OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v)
        store(gradient + v * kLanes<T>, load(gradient + v * kLanes<T>) + sums[c][v]);
  }
}

// For the rows of a sweep, whose inputs are seldom zero.
template <class T, int Vectors = kBandVectors>
void outer_band(const OuterProduct<T>& p, const Band& band) {
  if constexpr (Vectors > 1) {
    if (band.vectors < Vectors) return outer_band<T, Vectors - 1>(p, band);
  }
  alignas(kVectorBytes) T packed[kMaxLanes * Vectors * kLanes<T>];
  const std::uint64_t used = pack_band(p, band, packed);
  if (used == 0) return;
  constexpr int kColumns = Vectors <= kBandVectors / 2 ? 8 : 4;
  const T* inputs[kColumns];
  T* gradients[kColumns];
  int waiting = 0;
  for_each_input(p.pattern, band.stencil, p.live, [&](std::ptrdiff_t slot, std::ptrdiff_t column) {
    inputs[waiting] = p.inputs + slot * p.rows.lanes;
    gradients[waiting] = p.gradient + column * p.pattern.padded_height + band.row;
    if (++waiting < kColumns) return;
    outer_tile<T, Vectors, kColumns>(packed, used, inputs, gradients);
    waiting = 0;
  });
  for (int c = 0; c < waiting; ++c) outer_tile<T, Vectors, 1>(packed, used, inputs + c, gradients + c);
}

// For samples, of which each input visits only those where it is not zero. After a ReLU that is about half
// of them, and in a network trained by intervals far fewer. With two halves, they are centres and radii.
template <class T, int Halves, int Vectors = 2 * kBandVectors / Halves>
void sample_band(const OuterProduct<T>& given, const Band& band) {
  if constexpr (Vectors > 1) {
    if (band.vectors < Vectors) return sample_band<T, Halves, Vectors - 1>(given, band);
  }
  const OuterProduct<T> p = given;
  const std::ptrdiff_t samples = p.rows.lanes / Halves;
  alignas(kVectorBytes) T packed[kMaxLanes * Vectors * kLanes<T>];
  std::uint64_t used = pack_band(given, band, packed);
  if constexpr (Halves == 2) used |= used >> samples;
  if (used == 0) return;
  for_each_input(p.pattern, band.stencil, p.live,
                 [&, row = band.row](std::ptrdiff_t slot, std::ptrdiff_t column) {
                   // An interval whose centre is zero has a radius, and rounding gives one to all others but
                   // zero itself.
                   const T* const x = p.inputs + slot * p.rows.lanes;
                   std::uint64_t left = 0;
                   for (int base = 0; base < samples; base += kLanes<T>)
                     left |= std::uint64_t{bits_of(load(x + (Halves - 1) * samples + base) != 0)} << base;
                   left &= used;
                   if (left == 0) return;
                   Vector<T> sums[Halves][Vectors] = {};
                   do {
                     OUTERBOUND_UNROLL for (int half = 0; half < Halves; ++half) {
                       const std::ptrdiff_t lane = __builtin_ctzll(left) + half * samples;
                       OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) sums[half][v] +=
                           x[lane] * load(packed + at<T, Vectors>(lane, v));
                     }
                     left &= left - 1;
                   } while (left != 0);
                   OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) {
                     const std::ptrdiff_t place = column * p.pattern.padded_height + row + v * kLanes<T>;
                     if constexpr (Halves == 2) sums[0][v] += signed_by(load(p.signs + place), sums[1][v]);
                     store(p.gradient + place, load(p.gradient + place) + sums[0][v]);
                   }
                 });
}

// Stencils of a single output would leave all other lanes idle.
template <class T>
void outer_rows(const OuterProduct<T>& p) {
  const Support support = p.rows.support;
  const int first_radius = p.signs != nullptr ? p.rows.lanes / 2 : p.rows.lanes;
  for (int k = 0; k < support.count; ++k) {
    const T* row = p.rows.coefficients + static_cast<std::ptrdiff_t>(support.slot[k]) * p.rows.lanes;
    for_each_input(p.pattern, support.neuron[k], p.live, [&](std::ptrdiff_t slot, std::ptrdiff_t column) {
      Vector<T> sum{};
      for (int lane = 0; lane < p.rows.lanes; lane += kLanes<T>) {
        Vector<T> term = load(row + lane) * load(p.inputs + slot * p.rows.lanes + lane);
        if (p.rows.shares != nullptr) term *= load(p.rows.shares + lane);
        sum += lane < first_radius ? term : signed_by(splat(p.signs[column]), term);
      }
      p.gradient[column] += lane_total<T>(sum);
    });
  }
}

// gradient += the shared sum over lanes of coefficients x inputs.
template <class T>
void outer_product(const OuterProduct<T>& given) {
  const OuterProduct<T> p = given;
  if (p.pattern.height == 1) return outer_rows(p);
  const auto visit = [&](const Band& band) {
    if (p.pattern.stencils[band.stencil].first_run == p.pattern.stencils[band.stencil + 1].first_run) return;
    if (p.rows.shares != nullptr) return outer_band(p, band);
    p.signs != nullptr ? sample_band<T, 2>(p, band) : sample_band<T, 1>(p, band);
  };
  const Support support = p.rows.support;
  if (p.rows.shares == nullptr && p.signs == nullptr)
    return for_each_band<T, 2 * kBandVectors>(p.pattern, support.neuron, support.count, visit);
  for_each_band<T>(p.pattern, support.neuron, support.count, visit);
}

template <class T, int Vectors = kBandVectors>
void interval_weights(const IntervalAdjoint<T>& p, const Band& band) {
  if constexpr (Vectors > 1) {
    if (band.vectors < Vectors) return interval_weights<T, Vectors - 1>(p, band);
  }
  // Lanes past the stencil's height collect its neighbour's numbers, in padding that is never read.
  Vector<T> by_centre[Vectors];
  Vector<T> by_radius[Vectors];
  OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) {
    const int first = band.stencil * p.pattern.height + band.row + v * kLanes<T>;
    by_centre[v] = load(p.by_centre + first);
    by_radius[v] = load(p.by_radius + first);
  }
  const T* const weights = p.transposed + band.row;
  T* const gradient = p.gradient + band.row;
  const std::ptrdiff_t stride = p.pattern.padded_height;
  for_each_input(p.pattern, band.stencil, p.live, [&, inputs = p.inputs](int slot, std::ptrdiff_t column) {
    const Extent<T> x = inputs[slot];
    OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) {
      const std::ptrdiff_t place = column * stride + v * kLanes<T>;
      store(gradient + place, load(gradient + place) + by_centre[v] * x.centre +
                                  signed_by(load(weights + place), by_radius[v] * x.radius));
    }
  });
}

// Here the lanes hold a run's inputs, dead or not. `matrix` is indexed by (output, input).
template <class T, int Vectors = kTileRegisters / 6>
void interval_inputs(const IntervalAdjoint<T>& p, const Band& band, const T* matrix, int input, int end) {
  const std::ptrdiff_t width = p.pattern.width;
  for (; end - input >= Vectors * kLanes<T>; input += Vectors * kLanes<T>) {
    Vector<T> centre[Vectors] = {};
    Vector<T> radius[Vectors] = {};
    for (int k = band.first; k < band.last; ++k) {
      const int j = p.neuron[k];
      OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Vector<T> weight = load(matrix + j * width + input + v * kLanes<T>);
        centre[v] += weight * p.by_centre[j];
        radius[v] += absolute<T>(weight) * p.by_radius[j];
      }
    }
    OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) {
      const int place = input + v * kLanes<T>;
      store(p.by_input_centre + place, load(p.by_input_centre + place) + centre[v]);
      store(p.by_input_radius + place, load(p.by_input_radius + place) + radius[v]);
    }
  }
  if constexpr (Vectors > 1) return interval_inputs<T, Vectors - 1>(p, band, matrix, input, end);
  for (; input < end; ++input) {
    T centre = 0;
    T radius = 0;
    for (int k = band.first; k < band.last; ++k) {
      const T weight = matrix[p.neuron[k] * width + input];
      centre += weight * p.by_centre[p.neuron[k]];
      radius += larger(weight, -weight) * p.by_radius[p.neuron[k]];
    }
    p.by_input_centre[input] += centre;
    p.by_input_radius[input] += radius;
  }
}

// For centre = W c and radius = |W| r.
template <class T>
void interval_adjoint(const IntervalAdjoint<T>& given) {
  const IntervalAdjoint<T> p = given;
  const Pattern& pattern = p.pattern;
  for_each_band<T>(pattern, p.neuron, p.count, [&](const Band& band) {
    if (pattern.height > 1) {
      interval_weights(p, band);
    } else {
      for_each_input(pattern, band.stencil, p.live, [&](int slot, std::ptrdiff_t column) {
        p.gradient[column] +=
            p.by_centre[band.stencil] * p.inputs[slot].centre +
            signed_by(p.transposed[column], p.by_radius[band.stencil] * p.inputs[slot].radius);
      });
    }
    if (p.by_input_centre == nullptr) return;
    const Stencil* stencil = pattern.stencils + band.stencil;
    const std::ptrdiff_t height = pattern.height;
    const std::ptrdiff_t start = height * stencil->column - height * band.stencil * pattern.width;
    for (const Run* run = pattern.runs + stencil->first_run; run != pattern.runs + stencil[1].first_run;
         ++run)
      interval_inputs(p, band, p.weights + (start + run->column - run->begin), run->begin, run->end);
  });
}

}  // namespace
}  // namespace outerbound
