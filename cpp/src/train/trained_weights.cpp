#include "train/trained_weights.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"

namespace outerbound {
namespace {

constexpr const char* kMisfit = "the parameters do not fit the network";

}  // namespace

template <class T>
TrainedWeights<T>::TrainedWeights(const Graph& graph, std::span<const std::int64_t> places, std::int64_t size,
                                  std::vector<Normalisation> normalisations, int threads)
    : graph_(graph),
      kernels_(kernels<T>()),
      weights_(graph.weights<T>()),
      size_(size),
      threads_(threads),
      places_(graph.last() + 1),
      numbers_(graph.last() + 1),
      normalisations_(graph.last() + 1),
      rooms_(threads),
      statistics_(graph, numbers_, normalisations_, threads) {
  require(size < std::numeric_limits<std::uint32_t>::max(), "the network is too large to train");
  const auto take = [&](int k, std::size_t count, std::size_t room, const auto& given_index) {
    require(count <= places.size(), kMisfit);
    std::vector<std::uint32_t>& own = places_[k].emplace_back(count);
    for (std::size_t i = 0; i < count; ++i) own[i] = static_cast<std::uint32_t>(places[given_index(i)]);
    places = places.subspan(count);
    numbers_[k].emplace_back(room, 0);
  };
  require(std::ranges::all_of(places, [&](std::int64_t place) { return place >= 0 && place < size; }),
          kMisfit);
  for (int k = 1; k <= graph.last(); ++k) {
    const Layer& layer = graph.layer(k);
    for (int t = 0; t < count_of(layer.terms); ++t) {
      const LinearMap& map = layer.terms[t].map;
      take(k, map.weights.size(), map.weights.size(), [&](std::size_t i) { return map.given_index(i); });
      cut_strips(k, t);
    }
    take(k, layer.size(), padded(layer.size()), std::identity{});
  }
  require(places.empty(), kMisfit);
  find_shared_places();
  for (Normalisation& norm : normalisations) {
    check(norm);
    normalisations_[norm.layer] = std::move(norm);
  }
}

template <class T>
void TrainedWeights<T>::check(const Normalisation& norm) const {
  const int count = count_of(norm.channels);
  bool fits = norm.layer > 0 && norm.layer <= graph_.last() && !normalisations_[norm.layer] &&
              norm.owners.size() == places_[norm.layer].size() &&
              count_of(norm.owners.back()) == graph_.layer(norm.layer).size();
  for (const std::int64_t start : {norm.gain, norm.shift, norm.mean, norm.variance})
    fits = fits && start >= 0 && start + count <= size_;
  for (std::size_t part = 0; fits && part < norm.owners.size(); ++part) {
    const std::vector<int>& owners = norm.owners[part];
    fits = !owners.empty() && places_[norm.layer][part].size() % owners.size() == 0 &&
           std::ranges::all_of(owners, [&](int c) { return c >= 0 && c < count; });
  }
  require(fits, "a normalisation does not fit the network");
}

template <class T>
void TrainedWeights<T>::cut_strips(int k, int term) {
  const LinearMap& map = graph_.layer(k).terms[term].map;
  if (map.height == 1) return strips_.push_back({k, term, 0, 0, count_of(map.weights), 1, 1});
  const int stride = map.pattern<T>().padded_height;
  for (int column = 0; offset(column, map.height) < std::ssize(map.weights); column += map.width) {
    for (int row = 0; row < map.height; row += kernels_.vector_lanes) {
      strips_.push_back({k, term, offset(column, map.height) + offset(row, map.width),
                         offset(column, stride) + row, std::min(kernels_.vector_lanes, map.height - row),
                         map.width, stride});
    }
  }
}

template <class T>
void TrainedWeights<T>::find_shared_places() {
  std::vector<std::uint8_t> uses(size_);
  for (const Strip& strip : strips_) {
    for (const std::uint32_t place : places_of(strip)) uses[place] = uses[place] == 0 ? 1 : 2;
  }
  for (Strip& strip : strips_)
    strip.shares_places =
        std::ranges::any_of(places_of(strip), [&](std::uint32_t place) { return uses[place] > 1; });
}

template <class T>
std::span<const std::uint32_t> TrainedWeights<T>::places_of(const Strip& strip) const {
  return std::span(places_[strip.layer][strip.term]).subspan(strip.first, offset(strip.rows, strip.width));
}

template <class T>
Channel* TrainedWeights<T>::channel_of(const Strip& strip, int row) {
  std::optional<Normalisation>& norm = normalisations_[strip.layer];
  if (!norm) return nullptr;
  const std::vector<int>& owners = norm->owners[strip.term];
  const std::size_t length = places_[strip.layer][strip.term].size() / owners.size();
  return &norm->channels[owners[(strip.first + offset(row, strip.width)) / length]];
}

template <class T>
void TrainedWeights<T>::set(std::span<double> parameters, const Regions* points,
                            std::span<const int> following, Control& control) {
  require(std::ssize(parameters) == size_, kMisfit);
  const auto look_up = [&](std::span<const std::uint32_t> places, T* numbers) {
    std::ranges::transform(places, numbers,
                           [&](std::uint32_t place) { return static_cast<T>(parameters[place]); });
  };
  parallel_for(count_of(strips_), threads_, control, [&](std::int64_t index, int /*thread*/) {
    const Strip& strip = strips_[index];
    look_up(places_of(strip), numbers_[strip.layer][strip.term].data() + strip.first);
  });
  points_ = 0;
  for (std::optional<Normalisation>& norm : normalisations_) {
    if (norm) norm->follows_batch = std::ranges::count(following, norm->layer) > 0;
  }
  if (!following.empty()) {
    require(points != nullptr && points->count > 0 && points->first.size == graph_.input_size(),
            "the batch does not fit the network's input");
    for (int k = 1; k <= graph_.last(); ++k) look_up(places_[k].back(), numbers_[k].back().data());
    statistics_.measure(*points, parameters, control);
    points_ = points->count;
  }
  parallel_for(graph_.last(), threads_, control, [&](std::int64_t index, int /*thread*/) {
    fold_bias(static_cast<int>(index) + 1, parameters);
  });
  parallel_for(count_of(strips_), threads_, control,
               [&](std::int64_t index, int /*thread*/) { fold(strips_[index]); });
  for (int k = 1; k <= graph_.last(); ++k) {
    for (int t = 0; t < count_of(graph_.layer(k).terms); ++t) {
      typename Weights<T>::Matrix& matrix = weights_.layers[k].terms[t];
      const std::optional<InputGroups>& groups = graph_.layer(k).terms[t].groups;
      if (groups) groups->lay_out(matrix.rows, matrix.grouped);
      if (matrix.grouped == matrix.rows) matrix.grouped.clear();
    }
  }
}

template <class T>
void TrainedWeights<T>::fold_bias(int k, std::span<const double> parameters) {
  std::optional<Normalisation>& norm = normalisations_[k];
  if (norm) norm->read(parameters);
  std::vector<double> bias(graph_.layer(k).size());
  for (int j = 0; j < count_of(bias); ++j) {
    bias[j] = parameters[places_[k].back()[j]];
    if (!norm) continue;
    const Channel& channel = norm->channels[norm->owners.back()[j]];
    bias[j] = channel.scale * (bias[j] - channel.mean) + channel.shift;
  }
  weights_.set_bias(k, graph_.layer(k).noise, bias);
}

template <class T>
void TrainedWeights<T>::fold(const Strip& strip) {
  typename Weights<T>::Matrix& matrix = weights_.layers[strip.layer].terms[strip.term];
  const T* const numbers = numbers_[strip.layer][strip.term].data() + strip.first;
  T* const rows = matrix.rows.data() + strip.first;
  for (int row = 0; row < strip.rows; ++row) {
    const Channel* const channel = channel_of(strip, row);
    const T scale = channel != nullptr ? static_cast<T>(channel->scale) : 1;
    for (std::ptrdiff_t i = offset(row, strip.width); i < offset(row + 1, strip.width); ++i)
      rows[i] = scale * numbers[i];
  }
  T* const transposed = matrix.transposed.data() + strip.transposed;
  if (strip.stride == 1) {
    std::copy_n(rows, strip.rows, transposed);
    return;
  }
  const std::vector<T> zeros(strip.rows < kernels_.vector_lanes ? strip.width : 0);
  std::array<const void*, kMaxLanes> from{};
  for (int row = 0; row < kernels_.vector_lanes; ++row)
    from[row] = row < strip.rows ? rows + offset(row, strip.width) : zeros.data();
  kernels_.rows_to_lanes({from.data(), std::is_same_v<T, double>, 0, strip.width, transposed, strip.stride});
}

template <class T>
void TrainedWeights<T>::pull(Gradient<T>& by_weights, std::span<const double> parameters,
                             std::span<double> gradient, double* by_points, Control& control) {
  require(std::ssize(parameters) == size_ && std::ssize(gradient) == size_,
          "the gradient does not fit the parameters");
  parallel_for(threads_, threads_, control, [&](std::int64_t part, int /*thread*/) {
    std::fill(gradient.begin() + size_ * part / threads_, gradient.begin() + size_ * (part + 1) / threads_,
              0);
  });
  for (std::optional<Normalisation>& norm : normalisations_) {
    for (int c = 0; norm && c < count_of(norm->channels); ++c)
      norm->channels[c].by_scale = norm->channels[c].by_shift = 0;
  }
  pull_numbers(by_weights, true, parameters, gradient, control);
  if (points_ > 0) {
    statistics_.pull(by_weights, by_points, control);
    pull_numbers(by_weights, false, parameters, gradient, control);
  }
  for (const std::optional<Normalisation>& norm : normalisations_) {
    for (int c = 0; norm && c < count_of(norm->channels); ++c) {
      gradient[norm->gain + c] += norm->channels[c].by_scale * norm->channels[c].precision;
      gradient[norm->shift + c] += norm->channels[c].by_shift;
    }
  }
}

// A gradient by the `folded` numbers passes through the normalisations, whose channels take their part.
template <class T>
void TrainedWeights<T>::pull_numbers(Gradient<T>& by_weights, bool folded, std::span<const double> parameters,
                                     std::span<double> gradient, Control& control) {
  for (Strip& strip : strips_) strip.by_scale.clear();
  for (const bool shared : {false, true}) {
    parallel_for(count_of(strips_), shared ? 1 : threads_, control, [&](std::int64_t index, int thread) {
      Strip& strip = strips_[index];
      const T* const by_matrix = by_weights.find_term(strip.layer, strip.term);
      if (strip.shares_places == shared && by_matrix != nullptr)
        pull_strip(strip, by_matrix, folded, rooms_[thread], gradient);
    });
  }
  for (const Strip& strip : strips_) {
    for (int row = 0; row < count_of(strip.by_scale); ++row)
      channel_of(strip, row)->by_scale += strip.by_scale[row];
  }
  for (int k = 1; k <= graph_.last(); ++k) {
    std::optional<Normalisation>& norm = normalisations_[k];
    const T* const by_bias = by_weights.of_bias(k);
    for (int j = 0; j < graph_.layer(k).size(); ++j) {
      const std::uint32_t place = places_[k].back()[j];
      Channel* const channel = folded && norm ? &norm->channels[norm->owners.back()[j]] : nullptr;
      gradient[place] += (channel != nullptr ? channel->scale : 1) * by_bias[j];
      if (channel == nullptr) continue;
      channel->by_scale += by_bias[j] * (parameters[place] - channel->mean);
      channel->by_shift += by_bias[j];
    }
  }
  by_weights.clear();
}

template <class T>
void TrainedWeights<T>::pull_strip(Strip& strip, const T* by_matrix, bool folded, Buffer<T>& room,
                                   std::span<double> gradient) {
  const int lanes = kernels_.vector_lanes;
  const T* by_rows = by_matrix + strip.transposed;
  const int pitch = strip.stride > 1 ? strip.width + lanes : 1;
  if (strip.stride > 1) {
    T* const rows = scratch(room, offset(lanes, pitch));
    std::array<const void*, kMaxLanes> from{};
    for (int column = 0; column < strip.width; column += lanes) {
      for (int lane = 0; lane < lanes; ++lane)
        from[lane] = by_rows + offset(std::min(column + lane, strip.width - 1), strip.stride);
      kernels_.rows_to_lanes({from.data(), std::is_same_v<T, double>, 0, lanes, rows + column, pitch});
    }
    by_rows = rows;
  }
  const std::uint32_t* places = places_of(strip).data();
  const T* numbers = numbers_[strip.layer][strip.term].data() + strip.first;
  for (int row = 0; row < strip.rows;
       ++row, by_rows += pitch, places += strip.width, numbers += strip.width) {
    const Channel* const channel = folded ? channel_of(strip, row) : nullptr;
    const double scale = channel != nullptr ? channel->scale : 1;
    for (int i = 0; i < strip.width; ++i) gradient[places[i]] += scale * by_rows[i];
    if (channel != nullptr)
      strip.by_scale.push_back(std::transform_reduce(by_rows, by_rows + strip.width, numbers, 0.0));
  }
}

template class TrainedWeights<float>;
template class TrainedWeights<double>;

}  // namespace outerbound
