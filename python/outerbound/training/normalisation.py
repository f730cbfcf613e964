"""Normalisations that training keeps out of the weights: the batches', and the input's fixed one."""

from dataclasses import dataclass, replace

import numpy as np

from outerbound import _core
from outerbound.base.errors import InputError
from outerbound.base.types import Floats, Indices
from outerbound.graph.activations import Tolerance
from outerbound.graph.expression import stored
from outerbound.graph.fold import fold
from outerbound.graph.layers import settled, with_affine
from outerbound.graph.origins import initialisers
from outerbound.graph.program import Conv, Dense, Layer, Program, Sparse, Term
from outerbound.graph.terms import with_weight
from outerbound.models.network import Network


@dataclass(frozen=True, eq=False)
class Normalisation:
    """Of a layer's z. `names` and `arrays` are its gain, shift, mean and variance; a constant has no name.

    `owners` holds the channel of each row of each term, and then of each neuron.
    """

    layer: int
    epsilon: float
    names: tuple[str | None, ...]
    arrays: tuple[Floats, ...]
    owners: list[Indices]


def with_input_apart(program: Program) -> Program:
    """Of an unfolded program. The input's fixed scaling will stay a layer, and not be folded at each step."""
    layers, last = list(program.layers), None
    for k, layer in enumerate(layers[:-1]):
        is_elementwise = layer.activation == "identity" and all(isinstance(t, Sparse) for t in layer.terms)
        if not is_elementwise or layer.bias_origin is None or initialisers(replace(program, layers=(layer,))):
            break
        if layer.bias.any() or any((term.weight != 1).any() for term in layer.terms):
            last = k
    if last is not None:
        layers[last] = _kept(layers[last])
    return replace(program, layers=tuple(layers))


def _kept(layer: Layer) -> Layer:
    """Folding leaves the z of a layer with a tolerance as it is."""
    return replace(layer, tolerance=Tolerance(1))


def without_normalisations(net: Network, program: Program) -> tuple[Program, list[Normalisation]]:
    """The network's program, folded, in which they do nothing. One whose numbers are computed stays."""
    from outerbound.importer.node import attributes_of, tensor_array

    graph = net._model.graph
    named = {tensor.name: tensor for tensor in graph.initializer}
    tensors = named | {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].name == "value"
    }
    nodes = [
        node
        for node in graph.node
        if node.op_type == "BatchNormalization"
        and node.output[0] in program.tensors
        and all(name in tensors and len(tensors[name].dims) == 1 for name in node.input[1:])
    ]
    layers = list(program.layers)
    for node in nodes:
        k = program.tensors[node.output[0]].layer - 1
        (term,), zeros = layers[k].terms, stored(np.zeros_like(layers[k].bias))
        copy = with_affine(layers[k], [with_weight(term, stored(np.ones_like(term.weight)))], zeros)
        layers[k] = _kept(settled(copy))
    with _core.DefaultFloats():
        program = fold(replace(program, layers=tuple(layers)))
    found = []
    for node in nodes:
        tensor = program.tensors[node.output[0]]
        channels = np.empty(tensor.neurons.size, np.int64)
        channels[tensor.neurons] = np.indices(tensor.neurons.shape)[1]
        found.append(
            Normalisation(
                tensor.layer,
                attributes_of(node).get("epsilon", 1e-5),
                tuple(name if name in named else None for name in node.input[1:]),
                tuple(tensor_array(tensors[name]).astype(np.float64) for name in node.input[1:]),
                [*(_rows(term, channels) for term in program.layers[tensor.layer - 1].terms), channels],
            )
        )
    return program, found


def _rows(term: Term, channels: Indices) -> Indices:
    if isinstance(term, Dense):
        return channels
    if not isinstance(term, Conv):
        return np.repeat(channels, np.diff(term.starts))
    by_position = channels.reshape(-1, len(term.weight))
    if (by_position != by_position[0]).any():
        raise InputError("a batch normalisation has other channels than the convolution before it")
    return channels[: len(term.weight)]


def with_normalisations(net: Network) -> Network:
    """A network from `from_layers`, with a fresh normalisation after each layer of weights but the last."""
    from onnx import helper, numpy_helper

    model = net.to_onnx()
    graph = model.graph
    widths = {tensor.name: tensor.dims[0] for tensor in graph.initializer if tensor.dims}
    places = [place for place, node in enumerate(graph.node) if node.op_type in ("Conv", "Gemm")]
    for place in reversed(places[:-1]):
        node = graph.node[place]
        name, inputs = node.output[0], [f"{node.output[0]}.sums"]
        node.output[0] = inputs[0]
        for part, value in {"gain": 1, "shift": 0, "mean": 0, "variance": 1}.items():
            inputs.append(f"{name}.{part}")
            array = np.full(widths[node.input[1]], value, np.float32)
            graph.initializer.append(numpy_helper.from_array(array, inputs[-1]))
        graph.node.insert(place + 1, helper.make_node("BatchNormalization", inputs, [name], f"{name}.norm"))
    return Network(model)
