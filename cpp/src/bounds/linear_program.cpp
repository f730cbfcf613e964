#include "bounds/linear_program.h"

#include <algorithm>

namespace outerbound {
namespace {

// For any y, cost . v = y . (A v) + (cost - A^T y) . v, and both parts are bounded term by term.
double dual_value(const LinearProgram& lp, std::span<const double> cost, std::span<const double> duals,
                  double sign) {
  std::vector<double> reduced(lp.lower.size());
  std::ranges::copy(cost, reduced.begin());
  std::vector<double> sizes(reduced.size());
  std::ranges::transform(reduced, sizes.begin(), [](double value) { return std::abs(value); });
  double value = 0;
  double size = 0;
  for (int row = 0; row < count_of(duals); ++row) {
    const double y = sign * duals[row];
    const double end = y > 0 ? lp.row_lower[row] : lp.row_upper[row];
    if (y == 0 || !std::isfinite(y * end)) continue;
    value += y * end;
    size += std::abs(y * end) + kTiny<double>;
    for (int i = lp.starts[row]; i < lp.starts[row + 1]; ++i) {
      reduced[lp.columns[i]] -= y * lp.values[i];
      sizes[lp.columns[i]] += std::abs(y * lp.values[i]) + kTiny<double>;
    }
  }
  for (int column = 0; column < count_of(reduced); ++column) {
    if (sizes[column] == 0) continue;
    value += reduced[column] * (reduced[column] > 0 ? lp.lower[column] : lp.upper[column]);
    size += sizes[column] * std::max(-lp.lower[column], lp.upper[column]) + kTiny<double>;
  }
  const double roundings = 2.0 * count_of(lp.values) + 2.0 * count_of(duals) + count_of(reduced) + 8;
  return below<double>(step_down(value - gamma<double>(roundings) * size));
}

// x lies on the given side of each line: both ends of the hull's useful slopes, and the usual one.
void add_lines(LinearProgram& lp, const Activation& f, int j, Range z_range, int z, int x) {
  const auto [l, u] = z_range;
  for (const Side side : {Side::kLower, Side::kUpper}) {
    const Range useful = f.useful_slopes(j, l, u, side);
    const std::array slopes{useful.lower, useful.upper, f.slope(j, l, u, side, SlopeRule::kLeastArea).value};
    for (auto slope = slopes.begin(); slope != slopes.end(); ++slope) {
      if (std::find(slopes.begin(), slope, *slope) != slope) continue;
      const double intercept = f.touch(j, *slope, l, u, side).intercept;
      if (!std::isfinite(*slope) || !std::isfinite(intercept)) continue;
      lp.add_entry(z, -*slope);
      lp.add_entry(x, 1);
      side == Side::kLower ? lp.end_row(intercept, kInfinity) : lp.end_row(-kInfinity, intercept);
    }
  }
}

// A variable for x y under McCormick's planes: (x - a)(y - b) has a known sign at each corner (a, b).
int add_product(LinearProgram& lp, int x, int y) {
  // A solver refuses a row that names a variable twice.
  if (x == y) {
    y = lp.add_variable(lp.lower[x], lp.upper[x]);
    lp.add_entry(x, 1);
    lp.add_entry(y, -1);
    lp.end_row(0, 0);
  }
  const int product = lp.add_variable(kInfinity, -kInfinity);
  for (const bool low_x : {true, false}) {
    for (const bool low_y : {true, false}) {
      const double a = low_x ? lp.lower[x] : lp.upper[x];
      const double b = low_y ? lp.lower[y] : lp.upper[y];
      const Range corner{below<double>(step_down(a * b)), above<double>(step_up(a * b))};
      lp.lower[product] = std::min(lp.lower[product], corner.lower);
      lp.upper[product] = std::max(lp.upper[product], corner.upper);
      if (!std::isfinite(a * b)) continue;
      lp.add_entry(x, b);
      lp.add_entry(y, a);
      lp.add_entry(product, -1);
      low_x == low_y ? lp.end_row(-kInfinity, corner.upper) : lp.end_row(corner.lower, kInfinity);
    }
  }
  return product;
}

// z - W x = bias, to within the layer's noise. A sparse row may name an input twice, which a solver
// refuses, so entries are merged; `slack` covers the merging too.
template <class T>
void add_equation(LinearProgram& lp, const Domain<T>& domain, int k, int j, int z,
                  const std::vector<std::vector<int>>& variables) {
  const Layer& layer = domain.graph().layer(k);
  std::vector<std::pair<int, double>> entries;
  double magnitude = 0;
  double inputs = 0;
  for (const Term& term : layer.terms) {
    const LayerState<T>& source = domain.layers[term.source];
    inputs += source.live * source.largest_x;
    if (layer.factors) continue;
    term.map.for_each_entry(j, [&](int input, double weight) {
      if (!source.is_live(input) || weight == 0) return;
      entries.emplace_back(variables[term.source][input], -weight);
      magnitude += std::abs(weight) * source.extents[source.rank[input]].magnitude + kTiny<double>;
    });
  }
  for (int entry = 0; layer.factors && entry < layer.factors->length; ++entry) {
    const int pair = j * layer.factors->length + entry;
    const int x = variables[layer.terms[0].source][layer.factors->left[pair]];
    const int y = variables[layer.terms[1].source][layer.factors->right[pair]];
    if (x < 0 || y < 0) continue;
    const int product = add_product(lp, x, y);
    entries.emplace_back(product, -1);
    magnitude += std::max(-lp.lower[product], lp.upper[product]);
  }
  std::ranges::sort(entries);
  int merged = 0;
  for (int i = 0; i < count_of(entries); ++i) {
    if (i + 1 < count_of(entries) && entries[i + 1].first == entries[i].first) {
      entries[i + 1].second += entries[i].second;
      ++merged;
    } else {
      lp.add_entry(entries[i].first, entries[i].second);
    }
  }
  lp.add_entry(z, 1);
  const Noise& noise = layer.noise;
  const double relative = noise.relative + gamma<double>(merged);
  const bool exact = relative == 0 && noise.floor == 0 && noise.absolute.empty();
  const double slack =
      (relative * magnitude + noise.floor * inputs + (noise.absolute.empty() ? 0 : noise.absolute[j])) *
          (1 + gamma<double>(count_of(entries) + 16.0)) +
      kTiny<double>;
  const double bias = layer.bias[j];
  exact ? lp.end_row(bias, bias)
        : lp.end_row(below<double>(step_down(bias - slack)), above<double>(step_up(bias + slack)));
}

}  // namespace

int LinearProgram::add_variable(double low, double high) {
  lower.push_back(low);
  upper.push_back(high);
  return count_of(lower) - 1;
}

void LinearProgram::add_entry(int column, double value) {
  if (value == 0) return;
  columns.push_back(column);
  values.push_back(value);
}

void LinearProgram::end_row(double low, double high) {
  row_lower.push_back(low);
  row_upper.push_back(high);
  starts.push_back(count_of(columns));
}

double checked_minimum(const LinearProgram& program, std::span<const double> cost, const LpAnswer& answer) {
  const DefaultFloats floats;
  if (answer.duals.size() != program.row_lower.size()) return -kInfinity;
  if (!answer.infeasible) return dual_value(program, cost, answer.duals, 1);
  // Solvers differ in a ray's sign.
  const bool proved =
      dual_value(program, {}, answer.duals, 1) > 0 || dual_value(program, {}, answer.duals, -1) > 0;
  return proved ? kInfinity : -kInfinity;
}

template <class T>
Relaxation relaxation_of(const Domain<T>& domain, std::span<const Split> splits) {
  const Graph& graph = domain.graph();
  LinearProgram lp;
  std::vector<std::vector<int>> variables(graph.last() + 1);
  std::vector<Relaxation::Curved> curved;
  std::vector<Relaxation::Equation> equations;
  for (int i = 0; i < graph.input_size(); ++i) {
    variables[0].push_back(lp.add_variable(domain.region.lower[i], domain.region.upper[i]));
  }
  for (int k = 1; k <= graph.last(); ++k) {
    const Activation& f = *graph.layer(k).activation;
    const LayerState<T>& state = domain.layers[k];
    std::vector<Range> ranges(state.live);
    for (int slot = 0; slot < state.live; ++slot)
      ranges[slot] = {state.lower[state.neuron[slot]], state.upper[state.neuron[slot]]};
    for (const Split& split : splits) {
      if (split.layer == k) ranges[state.rank[state.curved[split.curved]]] = {split.lower, split.upper};
    }
    variables[k].assign(graph.layer(k).size(), -1);
    for (int slot = 0; slot < state.live; ++slot) {
      const int j = state.neuron[slot];
      const auto [l, u] = ranges[slot];
      const int z = variables[k][j] =
          f.shortcuts.jumps ? lp.add_variable(step_down(l), step_up(u)) : lp.add_variable(l, u);
      add_equation(lp, domain, k, j, z, variables);
      if (!f.is_identity()) equations.push_back({k, j, count_of(lp.row_lower) - 1});
      if (l >= f.shortcuts.identity.lower && u <= f.shortcuts.identity.upper) continue;
      const Range x = f.range(j, l, u);
      variables[k][j] = lp.add_variable(x.lower, x.upper);
      if (state.curved_index[slot] >= 0) curved.push_back({k, state.curved_index[slot], z, variables[k][j]});
      if (x.lower < x.upper && std::isfinite(u - l)) add_lines(lp, f, j, ranges[slot], z, variables[k][j]);
    }
  }
  return {std::move(lp), std::move(variables.back()), std::move(curved), std::move(equations)};
}

template Relaxation relaxation_of(const Domain<float>&, std::span<const Split>);
template Relaxation relaxation_of(const Domain<double>&, std::span<const Split>);

}  // namespace outerbound
