#include "search/search.h"

#include "bindings.h"

namespace outerbound::python {
namespace {

py::tuple run_search(const Graph& graph, const HeldRegions& held, const Array<double>& rows,
                     std::vector<std::vector<int>> clauses, const py::function& accept, py::handle solver,
                     double seconds, int threads, double bytes, std::optional<double> tolerance, bool persist,
                     bool expects_proof, NeuronNames names, double proof_bytes, bool drop_branches) {
  require(held.regions.count == 1, "a search takes one region");
  require(rows.ndim() == 2 && rows.shape(1) == graph.output_size(),
          "the rows do not fit the network's output");
  require(threads > 0, "threads must be at least 1");
  Problem problem{.graph = graph,
                  .clauses = std::move(clauses),
                  .solver = lp_solver(solver),
                  .tolerance = tolerance,
                  .names = std::move(names)};
  for (py::ssize_t row = 0; row < rows.shape(0); ++row) {
    problem.rows.add_row(view(rows).subspan(row * graph.output_size(), graph.output_size()));
  }
  problem.accept = [&accept](std::span<const double> point) {
    const py::gil_scoped_acquire gil;
    return accept(to_array(point)).cast<bool>();
  };
  SearchResult result;
  without_gil([&](Control& control) {
    held.regions.read(0, problem.region);
    result = branch_and_bound(
        problem, {seconds, threads, bytes, persist, expects_proof, drop_branches, proof_bytes}, control);
  });
  constexpr std::array kNames{"unsat", "sat", "timeout", "tie", "unknown"};
  return py::make_tuple(kNames.at(static_cast<int>(result.verdict)), to_array(result.point), result.bound,
                        result.domains, py::bytes(result.proof));
}

}  // namespace

void bind_search(py::module_& module) { module.def("search", run_search); }

}  // namespace outerbound::python
