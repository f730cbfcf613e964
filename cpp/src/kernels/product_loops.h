// A linear map applied to a block of rows, in either direction. A few outputs stay in registers
// while the live inputs of their patch stream past.
#pragma once

#include "kernels/simd.h"

namespace outerbound {
namespace {

// Input slots [begin, end), whose column is their neuron plus `shift`.
struct Segment {
  int begin, end, shift;
};

struct Segments {
  static constexpr int kCapacity = 32;
  int count = 0, slots = 0;
  Segment items[kCapacity];
};

// Each output needs a general register for its weights, which is what caps a narrow tile.
template <int Vectors>
inline constexpr int kTileRows = kTileRegisters / Vectors < 8 ? kTileRegisters / Vectors : 8;

template <class T, int Vectors, bool Scatter, int Rows>
void tile(const Product<T>& p, const T* matrix, int first, const Segments& segments) {
  Vector<T> held[Rows][Vectors];
  const T* weights[Rows];
  OUTERBOUND_UNROLL for (int k = 0; k < Rows; ++k) {
    weights[k] = matrix + static_cast<std::ptrdiff_t>(p.rows.neuron[first + k]) * p.pattern.width;
    OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) {
      held[k][v] = load(p.outputs + at<T, Vectors>(p.rows.slot[first + k], v));
    }
  }
  for (int index = 0; index < segments.count; ++index) {
    const Segment segment = segments.items[index];
    T* input = p.inputs + at<T, Vectors>(segment.begin, 0);
    const int* const end = p.live.neuron + segment.end;
    for (const int* neuron = p.live.neuron + segment.begin; neuron != end; ++neuron) {
      const std::ptrdiff_t column = *neuron + segment.shift;
      Vector<T> streamed[Vectors];
      OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) streamed[v] = load(input + at<T, Vectors>(0, v));
      OUTERBOUND_UNROLL for (int k = 0; k < Rows; ++k) {
        const T weight = weights[k][column];
        OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) {
          if constexpr (Scatter) {
            streamed[v] += weight * held[k][v];
          } else {
            held[k][v] += weight * streamed[v];
          }
        }
      }
      if constexpr (Scatter) {
        OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) store(input + at<T, Vectors>(0, v), streamed[v]);
      }
      input += at<T, Vectors>(1, 0);
    }
  }
  if constexpr (!Scatter) {
    OUTERBOUND_UNROLL for (int k = 0; k < Rows; ++k) {
      OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v) {
        store(p.outputs + at<T, Vectors>(p.rows.slot[first + k], v), held[k][v]);
      }
    }
  }
}

// Covers the support's entries [first, last) with full tiles and one smaller one.
template <class T, int Vectors, bool Scatter, int Rows = kTileRows<Vectors>>
void tiles(const Product<T>& p, const T* matrix, int first, int last, const Segments& segments) {
  for (; last - first >= Rows; first += Rows) tile<T, Vectors, Scatter, Rows>(p, matrix, first, segments);
  if constexpr (Rows > 1) {
    if (first < last) tiles<T, Vectors, Scatter, Rows - 1>(p, matrix, first, last, segments);
  }
}

// Marks input slots [begin, end) as reached, and zeroes those that were not.
template <class T, int Vectors>
void reach(const Product<T>& p, int begin, int end) {
  while (begin < end) {
    const int base = begin & ~63;
    const int stop = smaller(end, base + 64);
    std::uint64_t& word = p.reached[begin >> 6];
    const std::uint64_t wanted = ~std::uint64_t{0} >> (64 - (stop - begin)) << (begin - base);
    std::uint64_t fresh = wanted & ~word;
    word |= wanted;
    for (; fresh != 0; fresh &= fresh - 1) {
      const int slot = base + __builtin_ctzll(fresh);
      OUTERBOUND_UNROLL for (int v = 0; v < Vectors; ++v)
          store(p.inputs + at<T, Vectors>(slot, v), Vector<T>{});
    }
    begin = stop;
  }
}

template <class T, int Vectors, bool Scatter>
void product(const Product<T>& p) {
  // So many inputs stay in the first-level cache while every tile of a patch passes over them.
  constexpr int kCachedSlots = 20 * 1024 / (Vectors * kVectorBytes);
  const Pattern pattern = p.pattern;
  Segments segments;
  for (int first = 0, last = 0; first < p.rows.count; first = last) {
    const int index = p.rows.neuron[first] / pattern.height;
    const int top = index * pattern.height;
    while (last < p.rows.count && p.rows.neuron[last] < top + pattern.height) ++last;
    const Patch* patch = pattern.patches + index;
    const T* matrix = p.weights + (static_cast<std::ptrdiff_t>(patch->column) * pattern.height -
                                   static_cast<std::ptrdiff_t>(top) * pattern.width);
    const auto flush = [&] {
      tiles<T, Vectors, Scatter>(p, matrix, first, last, segments);
      segments.count = segments.slots = 0;
    };
    for (const Run* run = pattern.runs + patch->first_run; run != pattern.runs + patch[1].first_run; ++run) {
      const int end = p.live.rank[run->end];
      for (int begin = p.live.rank[run->begin]; begin < end;) {
        const int stop = smaller(end, begin + kCachedSlots - segments.slots);
        if constexpr (Scatter) reach<T, Vectors>(p, begin, stop);
        segments.items[segments.count++] = {begin, stop, run->column - run->begin};
        segments.slots += stop - begin;
        begin = stop;
        if (segments.slots == kCachedSlots || segments.count == Segments::kCapacity) flush();
      }
    }
    if (segments.count > 0) flush();
  }
}

}  // namespace
}  // namespace outerbound
