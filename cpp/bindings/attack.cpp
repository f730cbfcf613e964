#include <algorithm>
#include <memory>

#include "attack/feasible.h"
#include "attack/pgd.h"
#include "bindings.h"
#include "train/batch_loss.h"

namespace outerbound::python {
namespace {

void copy_out(const py::object& result, py::ssize_t size, float* to) {
  const Array<float> array(result);
  require(array.size() == size, "a distortion returned an array of the wrong size");
  std::copy_n(array.data(), size, to);
}

// Wraps callback(samples, latents) -> (inputs, pullback), or None. The caller keeps it alive.
LatentMap latent_map(py::handle callback, py::ssize_t latent_size, py::ssize_t input_size) {
  if (callback.is_none()) return {};
  return [=](std::span<const std::int64_t> samples, const float* latents, float* inputs) -> Pullback {
    const py::gil_scoped_acquire gil;
    const auto count = static_cast<py::ssize_t>(samples.size());
    const py::tuple result = callback(to_array(samples), Array<float>({count, latent_size}, latents));
    copy_out(result[0], count * input_size, inputs);
    const std::shared_ptr<py::object> pullback(new py::object(result[1]), [](const py::object* held) {
      const py::gil_scoped_acquire gil;
      delete held;
    });
    return [=](const float* by_input, float* by_latent) {
      const py::gil_scoped_acquire gil;
      copy_out((*pullback)(Array<float>({count, input_size}, by_input)), count * latent_size, by_latent);
    };
  };
}

py::tuple attack(const Graph& graph, const Regions& regions, const Objective& objective,
                 const AttackOptions& options, const Array<std::int64_t>& indices, py::handle callback,
                 const BatchLoss<float>* training = nullptr) {
  require(training == nullptr || &training->graph() == &graph, "the weights belong to another network");
  require(indices.size() == regions.count, "the indices do not fit the samples");
  Array<double> points({py::ssize_t{regions.count}, py::ssize_t{regions.first.size}});
  Array<double> merits(regions.count);
  const AttackJob job{indices.data(), latent_map(callback, regions.first.size, graph.input_size()),
                      points.mutable_data(), merits.mutable_data()};
  without_gil([&](Control& control) {
    const Weights<float>& weights = training != nullptr ? training->weights() : graph.weights<float>();
    attack_all(graph, weights, regions, objective, options, control, job);
  });
  return py::make_tuple(points, merits);
}

// With `training`, its present weights stand in for the graph's own.
py::tuple misclassify(const Graph& graph, const HeldRegions& held, const AttackOptions& options,
                      const Array<std::int64_t>& indices, py::handle callback,
                      const Array<std::int64_t>& classes, int loss, bool targeted,
                      const BatchLoss<float>* training) {
  require(classes.size() == held.regions.count, "the labels do not fit the samples");
  const Misclassification objective(view(classes), graph.output_size(), static_cast<Loss>(loss), targeted);
  return attack(graph, held.regions, objective, options, indices, callback, training);
}

py::tuple deviate(const Graph& graph, const HeldRegions& held, const AttackOptions& options,
                  const Array<std::int64_t>& indices, const Array<double>& references, double norm) {
  require(references.size() == held.regions.count * graph.output_size(),
          "the references do not fit the samples");
  return attack(graph, held.regions, Deviation(references.data(), norm), options, indices, py::none());
}

// An exact member of the first region, at or near the point.
Array<double> settle(const HeldRegions& held, const Array<double>& point) {
  require(held.regions.count > 0 && point.size() == held.regions.first.size,
          "the point does not fit the region");
  const DefaultFloats floats;
  std::vector<double> member = copy(point);
  Feasible feasible;
  feasible.read(held.regions, 0);
  feasible.settle(member);
  return to_array(member);
}

}  // namespace

void bind_attack(py::module_& module) {
  py::class_<AttackOptions>(module, "AttackOptions")
      .def(py::init<int, int, bool, bool, bool, std::uint64_t, int, double, double>(), py::arg("steps"),
           py::arg("restarts"), py::arg("random_start"), py::arg("stop_at_goal"), py::arg("guided"),
           py::arg("seed"), py::arg("threads"), py::arg("seconds") = kInfinity,
           py::arg("bytes") = AttackOptions().bytes)
      .def_readwrite("rate", &AttackOptions::rate)
      .def_readwrite("chords", &AttackOptions::chords);
  module.def("misclassify", misclassify, py::arg("graph"), py::arg("regions"), py::arg("options"),
             py::arg("indices"), py::arg("latent_map"), py::arg("classes"), py::arg("loss"),
             py::arg("targeted"), py::arg("training") = py::none());
  module.def("deviate", deviate);
  module.def("settle", settle);
}

}  // namespace outerbound::python
