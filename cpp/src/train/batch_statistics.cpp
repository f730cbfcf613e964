#include "train/batch_statistics.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/helpers.h"
#include "graph/slices.h"

namespace outerbound {
namespace {

constexpr int kVectors = 2;

template <class T, class... Doubles>
std::array<T, sizeof...(Doubles)> rounded(Doubles... numbers) {
  return {static_cast<T>(numbers)...};
}

}  // namespace

template <class T>
BatchStatistics<T>::BatchStatistics(const Graph& graph, std::span<const Numbers<T>> numbers,
                                    std::span<std::optional<Normalisation>> normalisations, int threads)
    : graph_(graph),
      numbers_(numbers),
      normalisations_(normalisations),
      kernels_(kernels<T>()),
      threads_(threads),
      lanes_(kVectors * kernels_.vector_lanes),
      gradient_(graph) {
  int widest = 0;
  for (int k = 0; k <= graph.last(); ++k) widest = std::max(widest, graph.layer(k).size());
  counting_.resize(padded(widest));
  std::iota(counting_.begin(), counting_.end(), 0);
}

template <class T>
template <class Function>
void BatchStatistics<T>::for_each_block(Control& control, const Function& function) {
  run_with_helpers(count_of(blocks_), threads_, control,
                   [&](std::int64_t index) { function(blocks_[index]); });
}

template <class T>
void BatchStatistics<T>::measure(const Regions& points, std::span<double> parameters, Control& control) {
  const auto follows = [&](int k) { return normalisations_[k] && normalisations_[k]->follows_batch; };
  for (last_ = graph_.last(); last_ > 0 && !follows(last_);) --last_;
  points_ = static_cast<double>(points.count);
  blocks_.resize((points.count + lanes_ - 1) / lanes_);
  for_each_block(control, [&](Block& block) {
    const std::int64_t first = (&block - blocks_.data()) * lanes_;
    block.points = static_cast<int>(std::min<std::int64_t>(lanes_, points.count - first));
    block.layers.resize(last_ + 1);
    Buffer<T>& inputs = block.layers[0].values;
    inputs.assign(offset(graph_.input_size(), lanes_), 0);
    for (int lane = 0; lane < block.points; ++lane) points.first.read(first + lane, &inputs[lane], lanes_);
  });
  for (int k = 1; k <= last_; ++k) {
    const Layer& layer = graph_.layer(k);
    require(!layer.factors, "batch normalisation cannot be trained after a product of two tensors");
    for_each_block(control, [&](Block& block) { sum(k, block); });
    if (std::optional<Normalisation>& norm = normalisations_[k]) {
      const double count = points_ * layer.size() / count_of(norm->channels);
      for (int c = 0; norm->follows_batch && c < count_of(norm->channels); ++c) {
        const auto [sum, squares] = total(c);
        parameters[norm->mean + c] = sum / count;
        parameters[norm->variance + c] = std::max((squares - sum * sum / count) / count, 0.0);
      }
      norm->read(parameters);
    }
    if (k < last_) for_each_block(control, [&](Block& block) { activate(k, block); });
  }
}

template <class T>
Product<T> BatchStatistics<T>::product(int k, int term, const Block& block, T* outputs, T* inputs) const {
  const Term& own = graph_.layer(k).terms[term];
  const State& source = block.layers[own.source];
  return {.pattern = own.map.pattern<T>(),
          .weights = numbers_[k][term].data(),
          .rows = everything(k),
          .outputs = outputs,
          .live = source.rank.empty() ? Live{counting_.data(), counting_.data()}
                                      : Live{source.neuron.data(), source.rank.data(), true},
          .inputs = inputs};
}

template <class T>
std::array<double, 2> BatchStatistics<T>::total(int channel) const {
  std::array<double, 2> sums{};
  for (const Block& block : blocks_) {
    for (int i = 0; i < 2; ++i) {
      const double* const lanes = &block.totals[offset(2 * channel + i, lanes_)];
      sums[i] += std::accumulate(lanes, lanes + block.points, 0.0);
    }
  }
  return sums;
}

// Leaves the sums of z and of its square in the totals.
template <class T>
void BatchStatistics<T>::sum(int k, Block& block) {
  const BlockKernels<T>& kernels = kernels_.blocks[kVectors - 1];
  const Layer& layer = graph_.layer(k);
  const std::optional<Normalisation>& norm = normalisations_[k];
  T* const z = scratch(norm ? block.layers[k].sums : block.layers[k].values, offset(layer.size(), lanes_));
  kernels.fill(everything(k), numbers_[k].back().data(), z);
  for (int t = 0; t < count_of(layer.terms); ++t)
    gather_in_slices(kernels.gather,
                     product(k, t, block, z, block.layers[layer.terms[t].source].values.data()));
  if (!norm) return;
  block.totals.assign(2 * offset(count_of(norm->channels), lanes_), 0);
  for (int j = 0; j < layer.size(); ++j) {
    double* const totals = &block.totals[2 * offset(norm->owners.back()[j], lanes_)];
    for (int lane = 0; lane < lanes_; ++lane) {
      const double value = z[offset(j, lanes_) + lane];
      totals[lane] += value;
      totals[lanes_ + lane] += value * value;
    }
  }
}

template <class T>
void BatchStatistics<T>::activate(int k, Block& block) {
  const Layer& layer = graph_.layer(k);
  const std::optional<Normalisation>& norm = normalisations_[k];
  State& state = block.layers[k];
  const std::ptrdiff_t size = offset(layer.size(), lanes_);
  T* const x = scratch(state.values, size);
  for (int j = 0; norm && j < layer.size(); ++j) {
    const Channel& channel = norm->channels[norm->owners.back()[j]];
    const auto [scale, mean, shift] = rounded<T>(channel.scale, channel.mean, channel.shift);
    for (std::ptrdiff_t i = offset(j, lanes_); i < offset(j + 1, lanes_); ++i)
      x[i] = scale * (state.sums[i] - mean) + shift;
  }
  // Idle lanes repeat a sample, which keeps them within the activation's domain.
  for (int j = 0; block.points < lanes_ && j < layer.size(); ++j)
    std::fill(x + offset(j, lanes_) + block.points, x + offset(j + 1, lanes_), x[offset(j, lanes_)]);
  if (layer.activation->is_relu()) {
    for (Buffer<int>* list : {&state.neuron, &state.rank}) list->resize(padded(layer.size()), 0);
    kernels_.blocks[kVectors - 1].rectify(0, layer.size(), x, nullptr, state.neuron.data(),
                                          state.rank.data());
  } else if (!layer.activation->is_identity()) {
    layer.activation->apply(layer.size(), lanes_, x, scratch(state.derivatives, size));
  }
}

template <class T>
void BatchStatistics<T>::pull(Gradient<T>& gradient, double* by_points, Control& control) {
  gradient_.clear();
  for_each_block(control, [&](Block& block) {
    for (int k = 0; k <= last_; ++k)
      block.layers[k].gradients.assign(offset(graph_.layer(k).size(), lanes_), 0);
  });
  for (int k = last_; k > 0; --k) {
    for_each_block(control, [&](Block& block) { pull_activation(k, block); });
    if (std::optional<Normalisation>& norm = normalisations_[k]) {
      for (int c = 0; c < count_of(norm->channels); ++c) {
        const auto [by_shift, by_scale] = total(c);
        norm->channels[c].by_shift += by_shift;
        norm->channels[c].by_scale += by_scale;
      }
      for_each_block(control, [&](Block& block) { pull_normalisation(k, block); });
    }
    const std::vector<Term>& terms = graph_.layer(k).terms;
    for (Block& block : blocks_) {
      const T* const by_z = block.layers[k].gradients.data();
      gradient_.add_to_bias(k, everything(k), lanes_, block.points, by_z);
      for (int t = 0; t < count_of(terms); ++t) {
        gradient_.postpone(k, t, everything(k), lanes_, by_z, {counting_.data(), counting_.data()},
                           block.layers[terms[t].source].values.data());
      }
    }
    for_each_block(control, [&](Block& block) {
      for (int t = 0; t < count_of(terms); ++t) {
        if (terms[t].source == 0 && by_points == nullptr) continue;
        T* const by_x = block.layers[terms[t].source].gradients.data();
        scatter_in_slices(kernels_.blocks[kVectors - 1].scatter,
                          product(k, t, block, block.layers[k].gradients.data(), by_x), terms[t].map.inputs);
      }
    });
  }
  gradient.collect(std::array{&gradient_}, threads_, control);
  if (by_points == nullptr) return;
  for (const Block& block : blocks_) {
    for (int lane = 0; lane < block.points; ++lane) {
      for (int i = 0; i < graph_.input_size(); ++i)
        *by_points++ = block.layers[0].gradients[offset(i, lanes_) + lane];
    }
  }
}

// Leaves the derivatives by the shift and by the scale in the totals.
template <class T>
void BatchStatistics<T>::pull_activation(int k, Block& block) {
  const Layer& layer = graph_.layer(k);
  State& state = block.layers[k];
  if (k < last_ && layer.activation->is_relu()) {
    for (std::size_t i = 0; i < state.gradients.size(); ++i)
      state.gradients[i] *= state.values[i] > 0 ? T{1} : T{0};
  } else if (k < last_ && !layer.activation->is_identity()) {
    for (std::size_t i = 0; i < state.gradients.size(); ++i) state.gradients[i] *= state.derivatives[i];
  }
  const std::optional<Normalisation>& norm = normalisations_[k];
  if (!norm) return;
  block.totals.assign(2 * offset(count_of(norm->channels), lanes_), 0);
  for (int j = 0; j < layer.size(); ++j) {
    const int c = norm->owners.back()[j];
    const auto mean = static_cast<T>(norm->channels[c].mean);
    double* const totals = &block.totals[2 * offset(c, lanes_)];
    for (int lane = 0; lane < lanes_; ++lane) {
      const std::ptrdiff_t i = offset(j, lanes_) + lane;
      totals[lane] += state.gradients[i];
      totals[lanes_ + lane] += state.gradients[i] * (state.sums[i] - mean);
    }
  }
}

template <class T>
void BatchStatistics<T>::pull_normalisation(int k, Block& block) {
  const Normalisation& norm = normalisations_[k].value();
  const int size = graph_.layer(k).size();
  const double share = norm.follows_batch ? count_of(norm.channels) / (points_ * size) : 0;
  State& state = block.layers[k];
  for (int j = 0; j < size; ++j) {
    const Channel& channel = norm.channels[norm.owners.back()[j]];
    const auto [scale, mean, through_mean, through_variance] =
        rounded<T>(channel.scale, channel.mean, share * channel.by_shift,
                   share * channel.by_scale * channel.precision * channel.precision);
    for (std::ptrdiff_t i = offset(j, lanes_); i < offset(j, lanes_) + block.points; ++i)
      state.gradients[i] =
          scale * (state.gradients[i] - through_mean - through_variance * (state.sums[i] - mean));
  }
}

template class BatchStatistics<float>;
template class BatchStatistics<double>;

}  // namespace outerbound
