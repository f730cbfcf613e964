#include "graph/slices.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/helpers.h"

namespace outerbound {
namespace {

// A slice of fewer weights is done before another thread has woken up.
constexpr std::ptrdiff_t kLeastWeights = 1 << 16;

template <class T>
int count_slices(const Product<T>& p) {
  const std::ptrdiff_t most = offset(p.rows.count, p.pattern.width) / kLeastWeights;
  return static_cast<int>(std::clamp<std::ptrdiff_t>(most, 1, threads_at_hand()));
}

int boundary(int size, int index, int slices) { return static_cast<int>(offset(size, index) / slices); }

}  // namespace

Slice::Slice(const Pattern& whole, By by, int first, int last) : whole_(whole) {
  for (const Stencil* stencil = whole.stencils; stencil != whole.stencils + whole.stencil_count; ++stencil) {
    stencils_.push_back({stencil->column, count_of(runs_)});
    for (int index = stencil->first_run; index < stencil[1].first_run; ++index) {
      const Run run = whole.runs[index];
      const int start = by == By::kInput ? run.begin : stencil->column + run.column;
      const int skipped = std::max(first - start, 0);
      const int length = std::min(last - start, run.end - run.begin);
      if (skipped < length) runs_.push_back({run.begin + skipped, run.begin + length, run.column + skipped});
    }
  }
  stencils_.push_back({0, count_of(runs_)});
}

Pattern Slice::pattern() const {
  Pattern own = whole_;
  own.stencils = stencils_.data();
  own.runs = runs_.data();
  return own;
}

template <class T>
void gather_in_slices(void (*gather)(const Product<T>&), const Product<T>& whole) {
  const int count = count_slices(whole);
  if (count == 1) return gather(whole);
  share_out(count, [&](int index) {
    const Support rows = whole.rows;
    const int first = boundary(rows.count, index, count);
    Product<T> p = whole;
    p.rows = {boundary(rows.count, index + 1, count) - first, rows.neuron + first, rows.slot + first};
    gather(p);
  });
}

template <class T>
void scatter_in_slices(void (*scatter)(const Product<T>&), const Product<T>& whole, int inputs) {
  const int count = count_slices(whole);
  if (count == 1) return scatter(whole);
  std::vector<Slice> slices;
  slices.reserve(count);
  for (int index = 0; index < count; ++index) {
    slices.emplace_back(whole.pattern, Slice::By::kInput, boundary(inputs, index, count),
                        boundary(inputs, index + 1, count));
  }
  share_out(count, [&](int index) {
    Product<T> p = whole;
    p.pattern = slices[index].pattern();
    scatter(p);
  });
}

template void gather_in_slices(void (*)(const Product<float>&), const Product<float>&);
template void gather_in_slices(void (*)(const Product<double>&), const Product<double>&);
template void scatter_in_slices(void (*)(const Product<float>&), const Product<float>&, int);
template void scatter_in_slices(void (*)(const Product<double>&), const Product<double>&, int);

}  // namespace outerbound
