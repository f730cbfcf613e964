// The C API: checks pointers and counts, and turns exceptions into statuses.
#include <cstdio>
#include <string>

#include "base/error.h"
#include "jobs/bounder.h"
#include "network.h"
#include "ops/ops.h"
#include "outerbound/outerbound.h"

using namespace outerbound;

struct ob_builder {
  int inputs;
  std::vector<Layer> layers;
};

struct ob_bounder {
  std::unique_ptr<Bounder> bounder;
};

struct ob_snapshot {
  std::unique_ptr<Bounder::Snapshot> snapshot;
};

namespace {

ob_status fail(ob_status status, const char* message, ob_error* error) {
  if (error != nullptr) std::snprintf(error->message, sizeof error->message, "%s", message);
  return status;
}

template <class Work>
ob_status guarded(ob_error* error, Work work) noexcept {
  try {
    work();
    return OB_OK;
  } catch (const InputError& thrown) {
    return fail(OB_BAD_INPUT, thrown.what(), error);
  } catch (const std::bad_alloc&) {
    return fail(OB_OUT_OF_MEMORY, "out of memory", error);
  } catch (const std::length_error&) {
    return fail(OB_OUT_OF_MEMORY, "out of memory", error);
  } catch (const std::exception& thrown) {
    return fail(OB_INTERNAL_ERROR, thrown.what(), error);
  }
}

template <class T>
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) throw InputError(std::string(name) + " is null");
  return pointer;
}

template <class T>
std::span<T> array(T* data, std::ptrdiff_t count, const char* name) {
  if (count < 0) throw InputError(std::string("the length of ") + name + " is negative");
  return {count == 0 ? data : given(data, name), static_cast<std::size_t>(count)};
}

std::vector<double> copy(const double* data, std::ptrdiff_t count, const char* name) {
  const std::span<const double> values = array(data, count, name);
  for (const double value : values) {
    if (!std::isfinite(value)) throw InputError(std::string(name) + " holds NaN or infinity");
  }
  return {values.begin(), values.end()};
}

// A handle that could not be made is null, so that the caller may free it all the same.
template <class Handle, class Make>
ob_status create(Handle** handle, ob_error* error, Make make) {
  return guarded(error, [&] {
    *given(handle, "the place for the new handle") = nullptr;
    *handle = new Handle(make());
  });
}

// Gives the newest layer the map that make(its size, the source's size) returns.
template <class Make>
ob_status add_term(ob_builder* builder, int source, ob_error* error, Make make) {
  return guarded(error, [&] {
    std::vector<Layer>& layers = given(builder, "builder")->layers;
    require(!layers.empty(), "add a layer before its terms");
    require(source >= 0 && source < count_of(layers), "the source is not an earlier layer");
    const int inputs = source == 0 ? builder->inputs : layers[source - 1].size();
    layers.back().terms.push_back({source, make(layers.back().size(), inputs)});
  });
}

Bounder& of(const ob_bounder* handle) { return *given(handle, "bounder")->bounder; }

}  // namespace

const char* ob_version() { return OUTERBOUND_VERSION; }

ob_status ob_builder_new(int inputs, ob_builder** builder, ob_error* error) {
  return create(builder, error, [&] {
    require(inputs > 0 && inputs < 1 << 30, "a network needs at least one input, and fewer than 2^30");
    return ob_builder{inputs, {}};
  });
}

void ob_builder_free(ob_builder* builder) { delete builder; }

ob_status ob_add_layer(ob_builder* builder, int size, const double* bias, const char* activation,
                       int parameter_count, const double* parameters, ob_error* error) {
  return guarded(error, [&] {
    const DefaultFloats floats;
    require(size > 0 && size < 1 << 30, "a layer needs at least one neuron, and fewer than 2^30");
    Layer layer{.bias = copy(bias, size, "bias"),
                .activation = make_activation(given(activation, "activation"),
                                              array(parameters, parameter_count, "parameters"), size)};
    given(builder, "builder")->layers.push_back(std::move(layer));
  });
}

ob_status ob_add_dense(ob_builder* builder, int source, const double* weights, ob_error* error) {
  return add_term(builder, source, error, [&](int size, int inputs) {
    return make_dense(size, inputs, copy(weights, offset(size, inputs), "weights"));
  });
}

ob_status ob_add_sparse(ob_builder* builder, int source, const int* starts, const int* columns,
                        const double* weights, ob_error* error) {
  return add_term(builder, source, error, [&](int size, int inputs) {
    const std::span<const int> rows = array(starts, size + 1, "starts");
    return make_sparse(inputs, rows, array(columns, rows.back(), "columns"),
                       copy(weights, rows.back(), "weights"));
  });
}

ob_status ob_add_conv(ob_builder* builder, int source, const ob_conv* conv, const double* weights,
                      ob_error* error) {
  return add_term(builder, source, error, [&](int size, int inputs) {
    const ob_conv& c = *given(conv, "conv");
    const auto area = [](const int* pair) { return 1.0 * pair[0] * pair[1]; };
    require(area(c.output) * c.output_channels == size, "the convolution's output does not fit the layer");
    require(area(c.input) * c.input_channels == inputs, "the convolution's input does not fit the source");
    const double count = area(c.kernel) * c.output_channels * c.input_channels / c.groups;
    require(count >= 1 && count < 1 << 30, "the convolution's kernel or groups are out of range");
    const ConvShape shape{c.output_channels,        c.input_channels,       c.groups,
                          std::to_array(c.kernel),  std::to_array(c.input), std::to_array(c.output),
                          std::to_array(c.strides), std::to_array(c.pads),  std::to_array(c.dilations),
                          c.channels_last != 0};
    return make_conv(shape, copy(weights, static_cast<std::ptrdiff_t>(count), "weights"));
  });
}

ob_status ob_network_new(const ob_builder* builder, ob_network** network, ob_error* error) {
  return create(network, error, [&] {
    const DefaultFloats floats;
    require(!given(builder, "builder")->layers.empty(), "a network needs at least one layer");
    for (const Layer& layer : builder->layers) require(!layer.terms.empty(), "a layer has no terms");
    return ob_network{std::make_shared<const Graph>(builder->inputs, builder->layers)};
  });
}

void ob_network_free(ob_network* network) { delete network; }

int ob_layer_count(const ob_network* network) { return network == nullptr ? 0 : network->graph->last() + 1; }

int ob_layer_size(const ob_network* network, int layer) {
  return layer >= 0 && layer < ob_layer_count(network) ? network->graph->layer(layer).size() : 0;
}

ob_status ob_bounder_new(const ob_network* network, const char* method, int bits, int threads,
                         ob_bounder** bounder, ob_error* error) {
  return create(bounder, error, [&] {
    require(bits == 32 || bits == 64, "bits must be 32 or 64");
    return ob_bounder{
        Bounder::make(given(network, "network")->graph, given(method, "method"), bits == 64, threads)};
  });
}

void ob_bounder_free(ob_bounder* bounder) { delete bounder; }

ob_status ob_set_box(ob_bounder* bounder, const double* lower, const double* upper, ob_error* error) {
  return guarded(error, [&] { of(bounder).set_box(given(lower, "lower"), given(upper, "upper")); });
}

ob_status ob_set_ball(ob_bounder* bounder, const double* centre, double radius, double norm,
                      const double* clip_lower, const double* clip_upper, ob_error* error) {
  return guarded(
      error, [&] { of(bounder).set_ball(given(centre, "centre"), radius, norm, clip_lower, clip_upper); });
}

ob_status ob_tighten(ob_bounder* bounder, int layer, int first, int count, const double* lower,
                     const double* upper, ob_error* error) {
  return guarded(error, [&] {
    of(bounder).tighten(layer, first, array(lower, count, "lower"), array(upper, count, "upper"));
  });
}

ob_status ob_bound(ob_bounder* bounder, int count, const double* rows, int refresh, double* lower,
                   double* slopes, double* intercepts, ob_error* error) {
  return guarded(error, [&] {
    const Graph& graph = of(bounder).graph();
    const int planes = slopes == nullptr && intercepts == nullptr ? 0 : count;
    of(bounder).bound(
        array(rows, offset(count, graph.output_size()), "rows"), refresh != 0,
        {array(lower, count, "lower"), array(slopes, offset(planes, graph.input_size()), "slopes"),
         array(intercepts, planes, "intercepts")});
  });
}

ob_status ob_neuron_bounds(const ob_bounder* bounder, int layer, double* lower, double* upper,
                           ob_error* error) {
  return guarded(error, [&] { of(bounder).read(layer, given(lower, "lower"), given(upper, "upper")); });
}

ob_status ob_snapshot_new(const ob_bounder* bounder, ob_snapshot** snapshot, ob_error* error) {
  return create(snapshot, error, [&] { return ob_snapshot{of(bounder).make_snapshot()}; });
}

void ob_snapshot_free(ob_snapshot* snapshot) { delete snapshot; }

ob_status ob_save(const ob_bounder* bounder, ob_snapshot* snapshot, ob_error* error) {
  return guarded(error, [&] { of(bounder).save(*given(snapshot, "snapshot")->snapshot); });
}

ob_status ob_restore(ob_bounder* bounder, const ob_snapshot* snapshot, ob_error* error) {
  return guarded(error, [&] { of(bounder).restore(*given(snapshot, "snapshot")->snapshot); });
}
