#include "jobs/bounder.h"

#include "bindings.h"
#include "c/network.h"

namespace outerbound::python {
namespace {

void set_region(Bounder& bounder, const HeldRegions& held) {
  const Regions& regions = held.regions;
  require(regions.count == 1 && regions.first.size == bounder.graph().input_size(),
          "a bounder takes the region of one sample");
  const DefaultFloats floats;
  std::vector<double> first(regions.first.size);
  regions.first.read(0, first.data());
  if (regions.are_balls()) {
    bounder.set_ball(first.data(), regions.radii[0], regions.norm, regions.clip_lower, regions.clip_upper);
    return;
  }
  std::vector<double> second(first.size());
  regions.second.read(0, second.data());
  bounder.set_box(first.data(), second.data());
}

std::span<double> writable(Array<double>& array) {
  return {array.mutable_data(), static_cast<std::size_t>(array.size())};
}

py::tuple bound(Bounder& bounder, const Array<double>& rows, bool refresh, bool with_planes) {
  require(rows.ndim() == 2, "the rows need two axes");
  const py::ssize_t planes = with_planes ? rows.shape(0) : 0;
  Array<double> lower(rows.shape(0));
  Array<double> slopes(std::vector<py::ssize_t>{planes, bounder.graph().input_size()});
  Array<double> intercepts(planes);
  const Bounder::Answer answer{writable(lower), writable(slopes), writable(intercepts)};
  const std::span<const double> weights = view(rows);
  without_gil([&](Control& control) { bounder.bound(weights, refresh, answer, [&] { control.check(); }); });
  return py::make_tuple(lower, slopes, intercepts);
}

py::tuple read(const Bounder& bounder, int layer) {
  require(layer >= 0 && layer <= bounder.graph().last(), "the network has no such layer");
  Array<double> lower(bounder.graph().layer(layer).size());
  Array<double> upper(lower.size());
  bounder.read(layer, lower.mutable_data(), upper.mutable_data());
  return py::make_tuple(lower, upper);
}

py::capsule capsule(const std::shared_ptr<Graph>& graph) {
  return {new ob_network{graph}, "ob_network",
          [](void* network) { delete static_cast<ob_network*>(network); }};
}

}  // namespace

void bind_bounder(py::module_& module) {
  const py::class_<Bounder::Snapshot> snapshot(module, "Snapshot");
  py::class_<Bounder>(module, "Bounder")
      .def(py::init([](const std::shared_ptr<Graph>& graph, const std::string& method, bool in_double,
                       int threads) { return Bounder::make(graph, method, in_double, threads); }))
      .def("set_region", set_region)
      .def("tighten", [](Bounder& bounder, int layer, const Array<double>& lower,
                         const Array<double>& upper) { bounder.tighten(layer, 0, view(lower), view(upper)); })
      .def("bound", bound)
      .def("read", read)
      .def("snapshot", &Bounder::make_snapshot)
      .def("restore", &Bounder::restore);
  module.def("capsule", capsule);
}

}  // namespace outerbound::python
