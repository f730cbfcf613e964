#include "train/gradient.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/parallel.h"
#include "graph/slices.h"
#include "kernels/dispatch.h"

namespace outerbound {
namespace {

// So many numbers of a gradient stay in the second-level cache, beside their weights.
constexpr std::size_t kCached = 1 << 16;
// Each slice of a product transposes its outputs anew, which so many columns make up for.
constexpr int kAmpleColumns = 128;
constexpr int kLeastColumns = 32;

}  // namespace

void pull_cross_entropy(std::span<const double> margins, double share, std::span<double> by_margins) {
  const double shift = std::max(0.0, -std::ranges::min(margins));
  double total = std::exp(-shift);
  for (const double margin : margins) total += std::exp(-margin - shift);
  for (std::size_t i = 0; i < margins.size(); ++i) {
    const double softmax = std::exp(-margins[i] - shift) / total;
    by_margins[i] = softmax > kLeastShare ? -share * softmax : 0;
  }
}

template <class T>
Gradient<T>::Gradient(const Graph& graph)
    : graph_(graph), kernels_(kernels<T>().gradients), parts_(graph.last() + 1) {
  for (int k = 1; k <= graph.last(); ++k) {
    for (const Term& term : graph.layer(k).terms)
      parts_[k].push_back(
          {count_of(term.map.weights) / term.map.height, term.map.pattern<T>().padded_height});
    parts_[k].push_back({1, graph.layer(k).size()});
  }
}

template <class T>
T* Gradient<T>::open(Part& part) {
  if (!part.is_open) part.values.assign(part.size(), 0);
  part.is_open = true;
  return part.values.data();
}

template <class T>
void Gradient<T>::postpone(int layer, int term, Support rows, int lanes, const T* by_z, Live live,
                           const T* inputs, const T* signs) {
  const Pattern pattern = graph_.layer(layer).terms[term].map.pattern<T>();
  parts_[layer][term].postponed.push_back(
      {pattern, {rows, lanes, nullptr, by_z}, live, inputs, nullptr, signs});
}

template <class T>
void Gradient<T>::add_to_bias(int layer, Support rows, int lanes, int samples, const T* by_z) {
  std::array<T, kMaxLanes> shares{};
  std::fill_n(shares.begin(), samples, 1);
  kernels_.sum_lanes({rows, lanes, shares.data(), by_z}, of_bias(layer), nullptr);
}

template <class T>
void Gradient<T>::collect(std::span<Gradient* const> others, int threads, Control& control) {
  std::vector<Share> shares;
  for (int k = 1; k <= graph_.last(); ++k) {
    for (int index = 0; index < count_of(parts_[k]); ++index) {
      const auto has_some = [&](const Gradient* other) {
        return other->parts_[k][index].is_open || !other->parts_[k][index].postponed.empty();
      };
      if (std::ranges::none_of(others, has_some)) continue;
      Part& part = parts_[k][index];
      const int count =
          std::max({std::min(static_cast<int>(part.size() / kCached), part.columns / kAmpleColumns),
                    std::min(threads, part.columns / kLeastColumns), 1});
      const auto boundary = [&](int i) { return static_cast<int>(offset(part.columns, i) / count); };
      for (int i = 0; i < count; ++i)
        shares.push_back({k, index, boundary(i), boundary(i + 1), part.is_open});
      part.values.resize(part.size());
      part.is_open = true;
    }
  }
  parallel_for(count_of(shares), threads, control,
               [&](std::int64_t index, int /*thread*/) { add(others, shares[index]); });
  for (Gradient* other : others) other->clear();
}

template <class T>
void Gradient<T>::add(std::span<Gradient* const> others, const Share& share) {
  Part& own = parts_[share.layer][share.part];
  T* const values = own.values.data();
  const std::ptrdiff_t begin = offset(share.first, own.stride);
  const std::ptrdiff_t end =
      share.last < own.columns ? offset(share.last, own.stride) : std::ssize(own.values);
  if (!share.was_open) std::fill(values + begin, values + end, T{0});
  std::optional<Slice> slice;
  for (const Gradient* other : others) {
    const Part& part = other->parts_[share.layer][share.part];
    if (part.is_open) {
      for (std::ptrdiff_t i = begin; i < end; ++i) values[i] += part.values[i];
    }
    for (OuterProduct<T> product : part.postponed) {
      if (!slice) slice.emplace(product.pattern, Slice::By::kColumn, share.first, share.last);
      product.pattern = slice->pattern();
      product.gradient = values;
      kernels_.outer_product(product);
    }
  }
}

template <class T>
void Gradient<T>::clear() {
  for (std::vector<Part>& parts : parts_) {
    for (Part& part : parts) {
      part.is_open = false;
      part.postponed.clear();
    }
  }
}

template class Gradient<float>;
template class Gradient<double>;

}  // namespace outerbound
