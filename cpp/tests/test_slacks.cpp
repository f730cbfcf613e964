// Bounds that count the slack of upper lines hold at every corner of the box, and some of them are sharp.
#include <algorithm>

#include "networks.h"
#include "search/neuron_splits.h"

namespace {

using namespace outerbound;
using namespace testing;

constexpr int kInputs = 8;
constexpr int kOutputs = 12;

// Narrow fans leave much slack, and the small biases make most neurons curved.
TwinNetwork rectifier_network(testing::Random& random) {
  const Draw weight = [&] { return random.chance(0.5) ? 0 : static_cast<float>(random.uniform(-1, 1)); };
  std::vector<Layer> layers;
  TwinNetwork twin{.layers = std::vector<TwinLayer>(1)};
  for (int k = 1, last = random.integer(2, 4), inputs = kInputs; k <= last; ++k) {
    const int size = k == last ? kOutputs : random.integer(1, 7);
    TwinMap map = random_dense(size, std::exchange(inputs, size), weight);
    TwinActivation f = random_activation(random, k == last ? "identity" : "relu", size);
    layers.push_back({.bias = random.uniforms(size, -0.2, 0.2), .activation = f.activation});
    layers.back().terms.push_back({k - 1, std::move(map.map)});
    twin.layers.push_back({.terms = {std::move(map.matrix)}, .activation = std::move(f.exact)});
  }
  twin.graph = std::make_shared<Graph>(kInputs, std::move(layers));
  return twin;
}

// Checks the neurons' bounds at each point, and returns the least value of each output.
template <class T>
Reals least_outputs(const TwinNetwork& twin, const Domain<T>& domain,
                    const std::vector<std::vector<double>>& points) {
  Reals least(twin.graph->output_size(), kInfinity);
  for (const std::vector<double>& point : points) {
    const Matrix z = twin.run(point);
    for (int k = 0; k <= twin.graph->last(); ++k) {
      for (int j = 0; j < count_of(z[k]); ++j)
        CHECK(domain.layers[k].lower[j] <= z[k][j] && z[k][j] <= domain.layers[k].upper[j]);
    }
    for (int j = 0; j < count_of(least); ++j) least[j] = std::min(least[j], z.back()[j]);
  }
  return least;
}

// Returns how many rows the slack alone takes to their least value.
template <class T>
int check_slack(const TwinNetwork& twin, Problem& problem, const std::vector<std::vector<double>>& points) {
  const Graph& graph = *twin.graph;
  std::vector<int> rows;
  problem.rows.clear();
  problem.clauses.clear();
  for (int j = 0; j < graph.output_size(); ++j) {
    problem.rows.add(j, 1);
    problem.rows.end_row();
    problem.clauses.push_back({rows.emplace_back(j)});
  }
  Control control;
  SearchState state(problem, {}, control);
  Engine<T> engine(graph, graph.weights<T>(), control, {.end_planes = state.end_planes.get()});
  engine.domain.region = problem.region;
  engine.domain.start();
  engine.bound_neurons(tuning::kRoot);
  const Reals least = least_outputs(twin, engine.domain, points);

  RowBounds plain;
  RowBounds raised;
  for (RowBounds* bounds : {&plain, &raised}) bounds->reset(count_of(rows), 0, false);
  engine.bound_rows(problem.rows, rows, kAlphaCrown, plain);
  engine.bound_rows(problem.rows, rows, tuning::kRoot, raised);
  int sharp = 0;
  for (const int row : rows) {
    CHECK(raised.lower[row] <= least[row]);
    sharp += plain.lower[row] < least[row] - 0.05 && raised.lower[row] > least[row] - 1e-3 ? 1 : 0;
  }
  for (const int row : std::span(rows).first(2)) {
    NeuronSplits<T> splits(state, engine.domain, std::array{row}, raised.lower);
    splits.run(Deadline(0.002));
    CHECK(splits.bound() <= least[row]);
  }
  return sharp;
}

bool refuse(std::span<const double> /*point*/) { return false; }

TEST(slack_never_lifts_a_bound_above_a_corner) {
  int sharp = 0;
  for_each_case(25, [&](testing::Random& random) {
    const TwinNetwork twin = rectifier_network(random);
    Problem problem{.graph = *twin.graph, .accept = refuse};
    problem.region.set_box(random.uniforms(kInputs, -1, 0), random.uniforms(kInputs, 0, 1));
    std::vector<std::vector<double>> corners(1 << kInputs);
    for (int corner = 0; corner < count_of(corners); ++corner) {
      for (int i = 0; i < kInputs; ++i)
        corners[corner].push_back(((corner >> i & 1) == 1 ? problem.region.upper : problem.region.lower)[i]);
    }
    sharp += check_slack<float>(twin, problem, corners) + check_slack<double>(twin, problem, corners);
  });
  CHECK(sharp > 0);
}

TEST(slack_is_sound_beside_other_activations_and_wild_weights) {
  for_each_case(30, [&](testing::Random& random) {
    const TwinNetwork twin = random_network(random, random.chance(0.5), random.chance(0.3));
    Problem problem{.graph = *twin.graph, .accept = refuse};
    set_random_region(random, twin.graph->input_size(), problem.region);
    std::vector<std::vector<double>> points(40);
    for (std::vector<double>& point : points) point = random_point(random, problem.region);
    if (twin.graph->output_size() > 1) check_slack<float>(twin, problem, points);
  });
}

// y = h - 2 relu(h + c) - 0.79 (a + b) + 1.85 c, with h = relu(a + b). The row's weight is such that its own
// sweep just fits into a float, while what a and b pay for together does not.
TEST(slack_that_overflows_counts_for_nothing) {
  testing::Random random(0);
  std::vector<Layer> layers;
  for (const char* name : {"relu", "relu", "identity"})
    layers.push_back({.bias = {0}, .activation = random_activation(random, name, 1).activation});
  const auto connect = [&](int k, int source, std::vector<double> weights) {
    auto next = weights.begin();
    layers[k - 1].terms.push_back({source, random_dense(1, count_of(weights), [&] { return *next++; }).map});
  };
  connect(1, 0, {1, 1, 0});
  connect(2, 0, {0, 0, 1});
  connect(2, 1, {1});
  connect(3, 0, {-0.79F, -0.79F, 1.85F});
  connect(3, 1, {1});
  connect(3, 2, {-2});
  const Graph graph(3, std::move(layers));
  Region box;
  box.set_box(std::vector<double>{-150, -150, -990}, std::vector<double>{495, 495, 0});
  Control control;
  EndPlanes planes(graph, box, false);
  Engine<float> engine(graph, graph.weights<float>(), control, {.end_planes = &planes});
  engine.domain.region = box;
  engine.domain.start();
  const Method method{.slack_rounds = 2};
  engine.bound_neurons(method);
  for (const double weight : {1.0, 3.4e35}) {
    Rows rows;
    rows.add(0, weight);
    rows.end_row();
    RowBounds bounds;
    bounds.reset(1, 0, false);
    engine.bound_rows(rows, std::array{0}, method, bounds);
    CHECK(bounds.lower[0] / weight <= -1831.5);  // y(0, 0, -990)
    CHECK(bounds.lower[0] / weight > (weight == 1 ? -2000 : -2700));
  }
}

}  // namespace
