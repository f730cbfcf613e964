// The C API, as another verifier uses it.
#include <algorithm>
#include <array>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <memory>
#include <thread>

#include "harness.h"
#include "outerbound/outerbound.h"

namespace {

using testing::Random;
using Numbers = std::vector<double>;
template <class Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

constexpr double kInfinity = INFINITY;
constexpr std::array kSizes{4, 40, 30, 3};
constexpr int kRows = 70;  // more than are bounded at once
constexpr std::array kMethods{"ibp", "crown-ibp", "wong-kolter", "crown", "alpha-crown"};

struct Perceptron {
  explicit Perceptron(Random& random) : rows(random.uniforms(std::ptrdiff_t{kRows} * kSizes[3], -1, 1)) {
    ob_builder* builder = nullptr;
    CHECK(ob_builder_new(kSizes[0], &builder, nullptr) == OB_OK);
    for (int k = 1; k < 4; ++k) {
      weights[k] = random.uniforms(std::ptrdiff_t{kSizes[k]} * kSizes[k - 1], -1, 1);
      biases[k] = random.uniforms(kSizes[k], -1, 1);
      CHECK(ob_add_layer(builder, kSizes[k], biases[k].data(), k < 3 ? "relu" : "identity", 0, nullptr,
                         nullptr) == OB_OK);
      CHECK(ob_add_dense(builder, k - 1, weights[k].data(), nullptr) == OB_OK);
    }
    ob_network* made = nullptr;
    CHECK(ob_network_new(builder, &made, nullptr) == OB_OK);
    network.reset(made);
    ob_builder_free(builder);
  }

  std::array<std::vector<long double>, 4> run(const Numbers& x) const {
    std::array<std::vector<long double>, 4> z{{{x.begin(), x.end()}}};
    for (int k = 1; k < 4; ++k) {
      z[k].assign(biases[k].begin(), biases[k].end());
      for (int i = 0; i < kSizes[k] * kSizes[k - 1]; ++i) {
        const long double source = z[k - 1][i % kSizes[k - 1]];
        if (k == 1 || source > 0) z[k][i / kSizes[k - 1]] += weights[k][i] * source;
      }
    }
    return z;
  }

  std::array<Numbers, 4> weights, biases;
  Numbers rows;
  Owned<ob_network> network{nullptr, ob_network_free};
};

// A bounder on the box [-0.5, 0.5]^4, with room for its answers.
struct Client {
  Client(const Perceptron& of, const char* method, int bits = 32) : net(of) {
    ob_bounder* made = nullptr;
    CHECK(ob_bounder_new(net.network.get(), method, bits, 1, &made, nullptr) == OB_OK);
    bounder.reset(made);
    start();
  }
  ob_bounder* get() const { return bounder.get(); }
  void start() const {
    const std::array<double, 4> centre{};
    CHECK(ob_set_ball(get(), centre.data(), 0.5, kInfinity, nullptr, nullptr, nullptr) == OB_OK);
  }
  void tighten(int layer, int neuron, double low, double high) const {
    CHECK(ob_tighten(get(), layer, neuron, 1, &low, &high, nullptr) == OB_OK);
  }
  const Numbers& bound(bool refresh = false) {
    CHECK(ob_bound(get(), kRows, net.rows.data(), refresh, lower.data(), slopes.data(), intercepts.data(),
                   nullptr) == OB_OK);
    return lower;
  }
  Owned<ob_snapshot> snapshot() const {
    ob_snapshot* made = nullptr;
    CHECK(ob_snapshot_new(get(), &made, nullptr) == OB_OK);
    return {made, ob_snapshot_free};
  }
  double total(bool refresh = false) {
    double sum = 0;
    for (const double value : bound(refresh)) sum += value;
    return sum;
  }

  const Perceptron& net;
  Owned<ob_bounder> bounder{nullptr, ob_bounder_free};
  Numbers lower = Numbers(kRows), intercepts = Numbers(kRows);
  Numbers slopes = Numbers(std::size_t{kRows} * kSizes[0]);
};

void check_holds_at(const Client& client, const Numbers& x) {
  const auto z = client.net.run(x);
  for (int row = 0; row < kRows; ++row) {
    long double value = 0;
    long double plane = client.intercepts[row];
    for (int j = 0; j < kSizes[3]; ++j) value += client.net.rows[row * kSizes[3] + j] * z[3][j];
    for (int i = 0; i < kSizes[0]; ++i) plane += client.slopes[row * kSizes[0] + i] * z[0][i];
    CHECK(client.lower[row] <= value && plane <= value && std::isfinite(plane));
  }
  for (int k = 0; k < 4; ++k) {
    std::array<double, 40> low{}, high{};
    CHECK(ob_neuron_bounds(client.get(), k, low.data(), high.data(), nullptr) == OB_OK);
    for (int j = 0; j < kSizes[k]; ++j) CHECK(low[j] <= z[k][j] && z[k][j] <= high[j]);
  }
}

// Down a branch that keeps one point, until every neuron is pinned close to its value there.
TEST(bounds_hold_for_the_inputs_that_are_left) {
  for (int seed = 0; seed < 20; ++seed) {
    testing::set_context("seed " + std::to_string(seed));
    Random random(seed);
    const Perceptron net(random);
    Client client(net, kMethods[seed % 5], seed % 2 == 0 ? 32 : 64);
    const Numbers x = random.uniforms(kSizes[0], -0.5, 0.5);
    const auto z = net.run(x);
    for (int step = 0; step < 12; ++step) {
      const int k = random.integer(0, 3);
      const int j = random.integer(0, kSizes[k] - 1);
      z[k][j] > 0 ? client.tighten(k, j, 0, kInfinity) : client.tighten(k, j, -kInfinity, 0);
      client.bound(random.chance(0.3));
      check_holds_at(client, x);
    }
    const double wide = client.total();
    for (int k = 0; k < 3; ++k) {
      for (int j = 0; j < kSizes[k]; ++j)
        client.tighten(k, j, static_cast<double>(z[k][j] - 1e-9), static_cast<double>(z[k][j] + 1e-9));
    }
    CHECK(client.total() > wide);
    check_holds_at(client, x);
  }
}

TEST(a_refresh_reaches_back_to_the_first_change) {
  Random random(1);
  const Perceptron net(random);
  Client client(net, "wong-kolter");
  const double root = client.total();
  CHECK(client.total(true) == root);
  client.tighten(0, 0, 0, 0.1);
  const double kept = client.total();
  client.tighten(2, 0, -kInfinity, kInfinity);
  CHECK(root < kept && kept < client.total(true));
}

TEST(bounds_handed_over_before_the_first_call_are_used) {
  Random random(2);
  const Perceptron net(random);
  Client dear(net, "crown");
  Client cheap(net, "crown-ibp");
  const double alone = cheap.total();
  const double best = dear.total();
  cheap.start();
  Numbers low(kSizes[2]), high(kSizes[2]);
  CHECK(ob_neuron_bounds(dear.get(), 2, low.data(), high.data(), nullptr) == OB_OK);
  CHECK(ob_tighten(cheap.get(), 2, 0, kSizes[2], low.data(), high.data(), nullptr) == OB_OK);
  CHECK(alone < best - 1 && std::abs(cheap.total() - best) < 0.01);
}

TEST(a_snapshot_undoes_a_contradiction) {
  Random random(3);
  const Perceptron net(random);
  Client client(net, "crown");
  const Numbers root = client.bound();
  const auto snapshot = client.snapshot();
  client.tighten(1, 0, 100, 200);
  CHECK(client.bound() == Numbers(kRows, kInfinity));
  CHECK(ob_restore(client.get(), snapshot.get(), nullptr) == OB_OK);
  CHECK(client.bound() == root);
}

TEST(nothing_is_allocated_after_the_handles_are_made) {
  Random random(4);
  const Perceptron net(random);
  for (const char* method : kMethods) {
    testing::set_context(method);
    Client client(net, method);
    const auto snapshot = client.snapshot();
    const std::size_t before = testing::allocations();
    for (int step = 0; step < 6; ++step) {
      client.bound(step % 2 == 0);
      CHECK(ob_save(client.get(), snapshot.get(), nullptr) == OB_OK);
      client.tighten(step % 3, step % 4, 0, kInfinity);
      client.bound(step % 2 == 1);
      CHECK(ob_restore(client.get(), snapshot.get(), nullptr) == OB_OK);
      if (step == 3) client.start();
    }
    CHECK(testing::allocations() == before);
    CHECK(client.snapshot() != nullptr && testing::allocations() > before);
  }
}

// They share a network, whose float64 weights the first of them lays out, and a snapshot.
TEST(threads_agree_with_one_thread) {
  Random random(5);
  const Perceptron net(random);
  Client root(net, "crown");
  root.bound();
  const auto snapshot = root.snapshot();
  const auto explore = [&](Numbers& found) {
    found = Client(net, "crown", 64).bound();
    Client client(net, "crown");
    for (int j = 0; j < 30; ++j) {
      CHECK(ob_restore(client.get(), snapshot.get(), nullptr) == OB_OK);
      client.tighten(1, j, -kInfinity, 0);
      found.push_back(client.total(j % 2 == 0));
    }
  };
  std::array<Numbers, 4> found;
  std::vector<std::thread> threads;
  threads.reserve(found.size());
  for (Numbers& own : found) threads.emplace_back(explore, std::ref(own));
  for (std::thread& thread : threads) thread.join();
  Numbers alone;
  explore(alone);
  for (const Numbers& own : found) CHECK(own == alone);
}

TEST(the_callers_rounding_mode_is_ignored_and_kept) {
  Random random(6);
  const Perceptron net(random);
  const Numbers expected = Client(net, "crown").bound();
  std::fesetround(FE_UPWARD);
  const Numbers found = Client(net, "crown").bound();
  const int mode = std::fegetround();
  std::fesetround(FE_TONEAREST);
  CHECK(found == expected && mode == FE_UPWARD);
}

// y = a 2 x 2 filter over a 2 x 3 image, plus 100 times the image's last and first pixel.
TEST(convolutions_and_sparse_terms_add_up) {
  const ob_conv conv{1, 1, 1, {2, 2}, {2, 3}, {1, 2}, {1, 1}, {0, 0}, {1, 1}, 0};
  const Numbers filter{1, 2, 3, 4}, bias{0.5, 0.25}, shortcut{100, 100}, x{1, 2, 3, 4, 5, 6},
      rows{1, 0, 0, 1};
  const std::array starts{0, 1, 2};
  const std::array columns{5, 0};
  ob_builder* builder = nullptr;
  ob_network* network = nullptr;
  ob_bounder* bounder = nullptr;
  CHECK(ob_builder_new(6, &builder, nullptr) == OB_OK);
  CHECK(ob_add_layer(builder, 2, bias.data(), "identity", 0, nullptr, nullptr) == OB_OK);
  CHECK(ob_add_conv(builder, 0, &conv, filter.data(), nullptr) == OB_OK);
  CHECK(ob_add_sparse(builder, 0, starts.data(), columns.data(), shortcut.data(), nullptr) == OB_OK);
  CHECK(ob_network_new(builder, &network, nullptr) == OB_OK);
  CHECK(ob_layer_count(network) == 2 && ob_layer_size(network, 1) == 2 && ob_layer_size(network, 2) == 0);
  CHECK(ob_bounder_new(network, "crown", 64, 1, &bounder, nullptr) == OB_OK);
  ob_builder_free(builder);
  ob_network_free(network);
  Numbers lower(2);
  CHECK(ob_set_box(bounder, x.data(), x.data(), nullptr) == OB_OK);
  CHECK(ob_bound(bounder, 2, rows.data(), 0, lower.data(), nullptr, nullptr, nullptr) == OB_OK);
  ob_bounder_free(bounder);
  CHECK(std::abs(lower[0] - 637.5) < 1e-9 && std::abs(lower[1] - 147.25) < 1e-9);
}

TEST(bad_input_is_named_and_changes_nothing) {
  Random random(7);
  const Perceptron net(random);
  Client client(net, "crown");
  const Numbers before = client.bound();
  ob_error error;
  const auto says = [&](ob_status status, const char* words) {
    return status == OB_BAD_INPUT && std::strstr(error.message, words) != nullptr;
  };
  const Numbers zeros(40, 0), ones(40, 1), last_nan{0, 0, 0, std::nan("")};
  Numbers out(40);
  ob_bounder* const b = client.get();
  CHECK(says(ob_set_box(b, ones.data(), zeros.data(), &error), "lower is above upper"));
  CHECK(says(ob_set_box(b, last_nan.data(), ones.data(), &error), "NaN"));
  CHECK(says(ob_set_box(b, nullptr, ones.data(), &error), "lower is null"));
  CHECK(says(ob_set_ball(b, zeros.data(), -1, 2, nullptr, nullptr, &error), "radius"));
  CHECK(says(ob_set_ball(b, zeros.data(), 1, 0.5, nullptr, nullptr, &error), "norm"));
  CHECK(says(ob_set_ball(b, zeros.data(), 1, 2, ones.data(), ones.data(), &error), "outside the clipping"));
  CHECK(says(ob_tighten(b, 4, 0, 1, zeros.data(), ones.data(), &error), "no such layer"));
  CHECK(says(ob_tighten(b, 3, 2, 2, zeros.data(), ones.data(), &error), "no such neuron"));
  CHECK(says(ob_tighten(b, 1, 0, 4, last_nan.data(), ones.data(), &error), "NaN"));
  CHECK(says(ob_bound(b, -1, ones.data(), 0, out.data(), nullptr, nullptr, &error), "negative"));
  CHECK(says(ob_bound(b, 1, &last_nan[1], 0, out.data(), nullptr, nullptr, &error), "NaN"));
  CHECK(says(ob_bound(b, 1, ones.data(), 0, out.data(), out.data(), nullptr, &error), "intercepts is null"));
  CHECK(says(ob_restore(b, Client(net, "ibp").snapshot().get(), &error), "another"));
  CHECK(says(ob_restore(b, Client(net, "crown", 64).snapshot().get(), &error), "another"));
  CHECK(says(ob_restore(b, Client(Perceptron(random), "crown").snapshot().get(), &error), "another"));
  CHECK(ob_restore(nullptr, nullptr, nullptr) == OB_BAD_INPUT);
  CHECK(client.bound() == before);

  ob_bounder* other = b;
  CHECK(says(ob_bounder_new(net.network.get(), "crwn", 32, 1, &other, &error), "crwn") && other == nullptr);
  CHECK(says(ob_bounder_new(net.network.get(), "crown", 16, 1, &other, &error), "bits"));
  CHECK(ob_bounder_new(net.network.get(), "crown", 32, 1, &other, &error) == OB_OK);
  CHECK(says(ob_bound(other, 1, ones.data(), 0, out.data(), nullptr, nullptr, &error), "no region"));
  ob_bounder_free(other);

  ob_builder* builder = nullptr;
  ob_network* network = nullptr;
  const ob_conv no_groups{1, 1, 0, {1, 1}, {2, 2}, {1, 1}, {2, 2}, {0, 0}, {1, 1}, 0};
  CHECK(ob_builder_new(4, &builder, &error) == OB_OK);
  CHECK(says(ob_add_dense(builder, 0, ones.data(), &error), "add a layer"));
  CHECK(says(ob_add_layer(builder, 1, ones.data(), "gelu", 0, nullptr, &error), "gelu"));
  CHECK(ob_add_layer(builder, 1, ones.data(), "relu", 0, nullptr, &error) == OB_OK);
  CHECK(says(ob_add_dense(builder, 1, ones.data(), &error), "earlier layer"));
  CHECK(says(ob_add_dense(builder, 0, last_nan.data(), &error), "NaN"));
  CHECK(says(ob_add_conv(builder, 0, &no_groups, ones.data(), &error), "groups"));
  CHECK(says(ob_network_new(builder, &network, &error), "no terms"));
  ob_builder_free(builder);
}

}  // namespace
