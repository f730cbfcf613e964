#include "ops/ops.h"

#include <string>

#include "base/error.h"

namespace outerbound {

ActivationPtr make_activation(std::string_view name, std::span<const double> parameters, int size) {
  if (name == "identity") return make_identity();
  if (name == "relu") return make_relu();
  if (name == "sigmoid") return make_sigmoid();
  if (name == "tanh") return make_tanh();
  if (name == "leaky_relu") {
    require(count_of(parameters) == size, "leaky_relu needs one slope per neuron");
    return make_leaky_relu({parameters.begin(), parameters.end()});
  }
  if (name == "clip") {
    require(parameters.size() == 2, "clip needs its two ends");
    return make_clip(parameters[0], parameters[1]);
  }
  throw InputError("unknown activation '" + std::string(name) +
                   "'; choose from identity, relu, sigmoid, tanh, leaky_relu, clip");
}

}  // namespace outerbound
