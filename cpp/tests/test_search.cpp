// A counterexample that no gradient leads to is never proved away, by any strategy of the search.
#include <algorithm>

#include "networks.h"
#include "ops/ops.h"
#include "search/input_splits.h"
#include "search/neuron_splits.h"
#include "search/tightening.h"

namespace {

using namespace outerbound;
using namespace testing;

constexpr int kInputs = 3;
constexpr int kWidth = 6;
constexpr double kNeedleRadius = 1e-3;
constexpr double kDepth = 1e-4;

struct Affine {
  std::vector<std::vector<double>> rows;  // each ends with its bias

  Reals operator()(Reals x) const {
    x.push_back(1);
    Reals z;
    for (const std::vector<double>& row : rows) z.push_back(dot(row, x));
    return z;
  }
};

Reals relu(Reals z) {
  for (Real& entry : z) entry = std::max<Real>(entry, 0);
  return z;
}

// On [-1, 1]^3, a random network that is lifted above zero, less a needle that is flat but for a tiny
// neighbourhood of `point`. There the output is -kDepth.
struct Planted {
  std::vector<double> point;
  std::array<Affine, 3> layers;

  explicit Planted(testing::Random& random) : point(random.uniforms(kInputs, -0.9, 0.9)) {
    auto& [first, second, last] = layers;
    for (int j = 0; j < kWidth; ++j) {
      first.rows.push_back(random.uniforms(kInputs + 1, -1, 1));
      second.rows.push_back(random.uniforms(kWidth, -1, 1));
      second.rows.back().resize(kWidth + 2 * kInputs + 1);
    }
    for (int end = 0; end < 2 * kInputs; ++end) {
      std::vector<double>& row = first.rows.emplace_back(kInputs + 1);
      row[neuron_of(end)] = is_upper(end) ? -1 : 1;
      row.back() = -row[neuron_of(end)] * point[neuron_of(end)];
    }
    second.rows.emplace_back(kWidth, 0.0).resize(kWidth + 2 * kInputs, -1);
    second.rows.back().push_back(kNeedleRadius);
    std::vector<double>& row = last.rows.emplace_back(random.uniforms(kWidth, -1, 1));
    row.resize(kWidth + 2);
    Real least = kInfinity;
    for (int trial = 0; trial < 500; ++trial)
      least = std::min(least, run(random.uniforms(kInputs, -1, 1))[3][0]);
    row.back() = static_cast<double>(0.5 - least);
    row[kWidth] = static_cast<double>(-(run(point)[3][0] + kDepth) / kNeedleRadius);
  }

  // Every layer's z.
  Matrix run(const std::vector<double>& x) const {
    Matrix z{{x.begin(), x.end()}};
    for (const Affine& layer : layers) z.push_back(layer(z.size() > 1 ? relu(z.back()) : z.back()));
    return z;
  }

  Graph graph() const {
    std::vector<Layer> made;
    for (const Affine& affine : layers) {
      Layer layer{.activation = made.size() < 2 ? make_relu() : make_identity()};
      std::vector<double> weights;
      for (const std::vector<double>& row : affine.rows) {
        weights.insert(weights.end(), row.begin(), row.end() - 1);
        layer.bias.push_back(row.back());
      }
      layer.terms.push_back(
          {count_of(made), make_dense(layer.size(), count_of(affine.rows[0]) - 1, weights)});
      made.push_back(std::move(layer));
    }
    return {kInputs, std::move(made)};
  }
};

enum class Strategy : std::uint8_t { kInputSplits, kNeuronSplits, kTightening };

// Whether all that the strategy claims holds at the planted point. No witness is accepted, so that none
// ends the search before a bad bound shows.
bool keeps_the_point(testing::Random& random, Strategy strategy, const SearchOptions& options) {
  const Planted planted(random);
  const Matrix z = planted.run(planted.point);
  const Graph graph = planted.graph();
  Problem problem{.graph = graph, .clauses = {{0}}, .accept = [](std::span<const double>) { return false; }};
  problem.region.set_box(std::vector<double>(kInputs, -1), std::vector<double>(kInputs, 1));
  problem.rows.add_row(std::array{1.0});
  Control control;
  SearchState state(problem, options, control);
  const Deadline until(0.02);
  if (strategy == Strategy::kInputSplits) {
    InputSplits splits(state, problem.clauses[0], -kInfinity);
    splits.run(until);
    return splits.bound() <= z[3][0];
  }
  Engine<float> engine(graph, graph.weights<float>(), control, {.end_planes = state.end_planes.get()});
  engine.domain.region = problem.region;
  engine.domain.start();
  engine.bound_neurons({.slack_rounds = 1});
  if (strategy == Strategy::kTightening) tighten_by_branching(state, engine, 0.01);
  for (int j = 0; j < count_of(z[2]); ++j) {
    if (z[2][j] < engine.domain.layers[2].lower[j] || z[2][j] > engine.domain.layers[2].upper[j])
      return false;
  }
  SearchState faultless(problem, {}, control);
  NeuronSplits<float> splits(strategy == Strategy::kTightening ? faultless : state, engine.domain,
                             problem.clauses[0], std::array{-kInfinity});
  splits.run(Deadline(0.02));
  return splits.bound() <= z[3][0];
}

TEST(planted_counterexamples_survive_unless_a_branch_is_dropped) {
  for (const Strategy strategy : {Strategy::kInputSplits, Strategy::kNeuronSplits, Strategy::kTightening}) {
    // With one byte for open domains the search goes depth first.
    for (const double bytes : {1e9, 1.0}) {
      int noticed = 0;
      for_each_case(6, [&](testing::Random& random) {
        CHECK(keeps_the_point(random, strategy, {.bytes = bytes}));
        noticed += keeps_the_point(random, strategy, {.bytes = bytes, .drop_branches = true}) ? 0 : 1;
      });
      CHECK(noticed > 0);
    }
  }
}

}  // namespace
