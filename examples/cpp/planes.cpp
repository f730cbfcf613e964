// Reads per-neuron and linear bounds of y = -relu(x0 + x1) over the unit disc, and then fixes the ReLU.
#include <outerbound/outerbound.h>

#include <array>
#include <cmath>
#include <cstdio>
#include <memory>
#include <stdexcept>

namespace {

template <class Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

template <class Function, class... Arguments>
void call(Function function, Arguments... arguments) {
  ob_error error;
  if (function(arguments..., &error) != OB_OK) throw std::runtime_error(error.message);
}

template <class Handle, class Function, class... Arguments>
Owned<Handle> make(Function function, void (*release)(Handle*), Arguments... arguments) {
  Handle* handle = nullptr;
  call(function, arguments..., &handle);
  return {handle, release};
}

}  // namespace

int main() try {
  const std::array<double, 2> ones{1, 1}, origin{0, 0};
  const double zero = 0, one = 1, minus_one = -1, minus_infinity = -INFINITY;
  const auto builder = make(ob_builder_new, ob_builder_free, 2);
  call(ob_add_layer, builder.get(), 1, &zero, "relu", 0, nullptr);
  call(ob_add_dense, builder.get(), 0, ones.data());
  call(ob_add_layer, builder.get(), 1, &zero, "identity", 0, nullptr);
  call(ob_add_dense, builder.get(), 1, &minus_one);
  const auto network = make(ob_network_new, ob_network_free, builder.get());
  const auto bounder = make(ob_bounder_new, ob_bounder_free, network.get(), "crown", 64, 1);

  std::array<double, 2> slopes{};
  double whole = 0, intercept = 0, lower = 0, upper = 0, inactive = 0;
  call(ob_set_ball, bounder.get(), origin.data(), 1.0, 2.0, nullptr, nullptr);
  call(ob_bound, bounder.get(), 1, &one, false, &whole, slopes.data(), &intercept);
  call(ob_neuron_bounds, bounder.get(), 1, &lower, &upper);
  std::printf("%f <= x0 + x1 <= %f\n", lower, upper);
  std::printf("y >= %f x0 %+f x1 %+f >= %f\n", slopes[0], slopes[1], intercept, whole);

  call(ob_tighten, bounder.get(), 1, 0, 1, &minus_infinity, &zero);
  call(ob_bound, bounder.get(), 1, &one, false, &inactive, nullptr, nullptr);
  std::printf("where the ReLU is inactive, y >= %f\n", inactive);
  return std::abs(whole + std::sqrt(2)) < 1e-9 && std::abs(inactive) < 1e-9 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
