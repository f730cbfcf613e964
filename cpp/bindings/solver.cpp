// Lets the core call a Python LP solver from any of its threads.
#include "bindings.h"

namespace outerbound::python {
namespace {

void release_with_gil(const py::object* object) {
  const py::gil_scoped_acquire gil;
  delete object;  // NOLINT(cppcoreguidelines-owning-memory): a shared_ptr's deleter
}

}  // namespace

LpSolver lp_solver(py::handle factory) {
  if (factory.is_none()) return {};
  return [factory](const LinearProgram& lp) -> LpSession {
    const py::gil_scoped_acquire gil;
    const std::shared_ptr<const py::object> session(
        new py::object(factory(to_array(lp.lower), to_array(lp.upper), to_array(lp.row_lower),
                               to_array(lp.row_upper), to_array(lp.starts), to_array(lp.columns),
                               to_array(lp.values))),
        release_with_gil);
    return [session](std::span<const double> cost, double seconds) {
      const py::gil_scoped_acquire again;
      const auto [duals, point, infeasible] = session->attr("minimise")(to_array(cost), seconds)
                                                  .cast<std::tuple<Array<double>, Array<double>, bool>>();
      return LpAnswer{copy(duals), copy(point), infeasible};
    };
  };
}

}  // namespace outerbound::python
