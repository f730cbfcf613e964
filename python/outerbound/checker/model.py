"""Reads a piecewise-linear ONNX model into layers, with the exact numbers of its weights."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from math import isqrt, prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from . import kinks, moves, windows
from .base import BadInput, content_of
from .fixed import Array, exact
from .layers import MOST_ENTRIES, Layer, Term, View, check_size, weighted

Value = View | Array

_MOST_BYTES = 2**30
# A root is right to this many bits, far beyond the one unit that a rounded weight may be off by.
_ROOT_BITS = 400
# A sum takes over the terms of a layer with so few, which spares a step in every sweep.
_MOST_MERGED = 4
_ONE = np.ones(1)
_ZERO = np.int8(0)  # widens no other type

_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Neg": np.negative}
_AVERAGES = ("AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum")


def read_model(path: Path) -> "Network":
    try:
        model = onnx.ModelProto.FromString(content_of(path, _MOST_BYTES))
        onnx.load_external_data_for_model(model, str(path.parent))
    except (DecodeError, onnx.checker.ValidationError, ValueError) as error:
        raise BadInput(f"cannot read {path} as an ONNX model: {error}") from None
    return Network(model)


class Network:
    """Layer 0 holds the inputs, flat and in their order, and `output` the outputs.

    `nodes` and `constants` are the same graph with Relu as its only kink. `relus` gives for the i-th ReLU of
    the node that makes a tensor, by (tensor, i), the layer and the name in that graph.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, graph = model, model.graph
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self.relus: dict[tuple[str, int], tuple[int, str]] = {}
        self.is_rewritten, self._entries, self._place = False, 0, "the model"
        try:
            self._opset = {o.domain.removesuffix("ai.onnx"): o.version for o in model.opset_import}.get("", 0)
            if self._opset < 7 or not graph.node:
                raise BadInput("it needs nodes, of opset 7 or later")
            self._values: dict[str, Value] = {tensor.name: _array(tensor) for tensor in graph.initializer}
            self.layers = [Layer(0, [], [])]
            for port in (port for port in graph.input if port.name not in self._values):
                self._add_input(port)
            for node in graph.node:
                self._place = f"the {node.op_type} node that makes {node.output[0]!r}"
                self._tensor, self._relu_count, self._temporaries = node.output[0], 0, 0
                self._visit(node)
            self._place = "the model's outputs"
            outputs = [self._values[port.name] for port in graph.output]
            self.output = self._variable(self._moved(lambda *a: [np.concatenate(a, axis=None)], outputs)[0])
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RuntimeError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
            raise BadInput(f"{self._place}: {cause}") from None

    def _add_input(self, port: onnx.ValueInfoProto) -> None:
        shape = [max(axis.dim_value, 0) for axis in port.type.tensor_type.shape.dim]
        shape[:1] = [length or 1 for length in shape[:1]]
        if helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type).kind != "f":
            raise BadInput("its inputs must be floats")
        check_size(*shape)
        self._values[port.name] = View(0, self.layers[0].size + np.arange(prod(shape)).reshape(shape))
        self.layers[0].size += prod(shape)

    def _emit(self, operator: str, *inputs: kinks.Operand, **attributes: Any) -> str:
        def fresh() -> str:
            self._temporaries += 1
            return f"{self._tensor}#{self._temporaries}"

        names = [operand if isinstance(operand, str) else fresh() for operand in inputs]
        for name, operand in zip(names, inputs, strict=True):
            if not isinstance(operand, str):
                self._define(name, operand)
                self.constants[name] = operand
        self._visit(node := helper.make_node(operator, names, [fresh()], **attributes))
        return str(node.output[0])

    def _define(self, name: str, value: Value) -> None:
        if name in self._values:
            raise BadInput(f"{name!r} is defined twice")
        self._values[name] = value

    def _visit(self, node: onnx.NodeProto) -> None:
        operator = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        inputs: list[Any] = [self._values[name] if name else None for name in node.input]
        if operator in kinks.POOLS:
            places = np.arange(prod(inputs[0].shape)).reshape(inputs[0].shape)
            places = windows.pooled(operator, places, _axes(inputs, attributes), attributes)
            result = kinks.pool(self._emit, operator, node.input[0], places)
        elif operator in kinks.OPERATORS:
            operands = [n if isinstance(v, View) else v for n, v in zip(node.input, inputs, strict=True)]
            result = kinks.elementwise(self._emit, operator, operands, attributes)
        else:
            self.nodes.append(node)
            results = self._apply(node, operator, inputs, attributes)
            for name, value in zip(node.output, results, strict=False):
                self._define(name, value)
                if operator in (*moves.OPERATORS, "Cast", "ConstantOfShape"):
                    self._count(prod(value.shape))
            return
        self.is_rewritten = True
        self._visit(helper.make_node("Identity", [result], node.output[:1]))

    def _apply(self, node: onnx.NodeProto, operator: str, inputs: list[Any], given: Any) -> list[Any]:
        if operator == "Constant":
            ((kind, value),) = given.items()
            return [_array(value if kind == "value" else numpy_helper.from_array(np.array(value)))]
        if operator == "Shape":
            return [np.array(inputs[0].shape[given.get("start") : given.get("end")], np.int64)]
        if operator == "ConstantOfShape":
            return [np.full(check_size(*inputs[0]), _array(given["value"])[0] if given else 0.0)]
        if operator in ("Identity", "Dropout") and not any(v is not None and v.any() for v in inputs[2:]):
            return inputs[:1]
        if operator in moves.OPERATORS:
            named = zip(moves.OPERATORS[operator].split(), inputs[1:], strict=False)
            given |= {name: _constant(value) for name, value in named if value is not None}
            move = partial(moves.move, operator, given, len(node.output))
            parts = inputs if operator == "Concat" else inputs[:1]
            return self._moved(move, parts, np.reshape(given.get("value", _ZERO), 1))
        if operator in _ARITHMETIC and not any(isinstance(value, View) for value in inputs):
            return [_folded(_ARITHMETIC[operator], *inputs)]
        if operator == "Cast":
            return [_cast(inputs[0], helper.tensor_dtype_to_np_dtype(given["to"]))]
        if operator == "BatchNormalization" and (node.output[1:] or given.get("training_mode")):
            raise BadInput("it is in training mode")
        if operator == "Relu":
            y = self._sum([self._variable(inputs[0])], is_relu=True)
            self.relus[self._tensor, self._relu_count] = y.layer, node.output[0]
            self._relu_count += 1
            return [y]
        return [self._affine(operator, inputs, given)]

    def _affine(self, operator: str, inputs: list[Any], given: dict[str, Any]) -> Value:
        x, b, c = (inputs + [None] * 2)[:3]
        if operator in ("Add", "Sum"):
            return self._sum(inputs)
        if operator in ("Sub", "Neg"):
            return self._sum([*inputs[:-1], self._scaled(inputs[-1], -1.0)])
        if operator in ("Mul", "Div"):
            x, b = (b, x) if operator == "Mul" and isinstance(b, View) else (x, b)
            return self._scaled(x, _constant(b) if operator == "Mul" else 1 / exact(_constant(b)))
        if operator == "MatMul":
            return self._product(x, b)
        if operator == "Gemm":
            x, b = (_view(v, np.transpose) if given.get(f"trans{n}") else v for v, n in ((x, "A"), (b, "B")))
            y = self._scaled(self._product(x, b), given.get("alpha", 1))
            return y if c is None else self._sum([y, self._scaled(c, given.get("beta", 1))])
        if operator == "BatchNormalization" and given.get("spatial", 1):
            gain, shift, mean, variance = (_by_channel(value, x) for value in inputs[1:])
            variance = exact(variance) + Fraction(float(np.float32(given.get("epsilon", 1e-5))))
            gain = exact(gain) / np.vectorize(_root, otypes=[object])(variance)
            return self._sum([self._scaled(self._sum([x, -mean]), gain), shift])
        if operator in ("Conv", "ConvTranspose"):
            y = self._convolve(self._variable(x), _constant(b), given, operator == "ConvTranspose")
            return y if c is None else self._sum([y, _by_channel(c, y)])
        if operator not in _AVERAGES:
            raise BadInput("proofs cover piecewise-linear operators, and this is not among them")
        x = self._sum([self._variable(x)])
        taps = View(x.layer, windows.pooled(operator, x.neurons, _axes(inputs, given), given))
        counts = np.array(1 if operator == "ReduceSum" else taps.shape[-1])
        if operator == "AveragePool":
            places = windows.taps(x.shape[2:], given["kernel_shape"], given, False)
            counts = (places >= (windows.PADDING if given.get("count_include_pad") else 0)).sum(axis=-1)
        return self._weigh(taps, np.asarray(1 / exact(counts.astype(object)))[..., None])

    def _moved(self, move: Any, parts: Sequence[Value], padding: Any = _ZERO) -> list[Value]:
        """Applies `move` to the numbers of the parts' entries, which start at 1 since it may pad with 0."""
        starts = np.cumsum([1, *(prod(part.shape) for part in parts)])
        check_size(max(int(starts[-1]) - 1, 1))
        numbered = [np.arange(*starts[i : i + 2]).reshape(part.shape) for i, part in enumerate(parts)]
        numbers = [np.zeros(p.shape, np.int8) if isinstance(p, View) else p for p in parts]
        shift = np.concatenate([padding, *numbers], axis=None)
        shift = exact(shift) if shift.dtype == object else shift
        views = [p if isinstance(p, View) else View(-1, np.full(p.shape, -1)) for p in parts]
        results: list[Value] = []
        for places in move(*numbered):
            summands: list[Value] = []
            for layer in sorted({view.layer for view in views} - {-1}):
                neurons = [np.where(view.layer == layer, view.neurons, -1) for view in views]
                summands.append(View(layer, np.asarray(np.concatenate([[-1], *neurons], axis=None)[places])))
            summands += [np.asarray(shift[places])] if not summands or shift.any() else []
            results.append(summands[0] if len(summands) == 1 else self._sum(summands))
        return results

    def _count(self, entries: int) -> None:
        self._entries += entries
        if self._entries > 4 * MOST_ENTRIES:
            raise BadInput(f"the network is past the limit of {4 * MOST_ENTRIES:,} weights and neurons")

    def _add(self, terms: list[Term], biases: list[Array], shape: Sequence[int], is_relu: bool) -> View:
        self._count(prod(shape) + sum(term.columns.size for term in terms))
        numbers = [*biases, *(term.weights for term in terms)]
        if not all(a.dtype == object or (a.dtype.kind == "f" and np.isfinite(a).all()) for a in numbers):
            raise BadInput("its numbers must be finite floats")
        self.layers.append(Layer(prod(shape), terms, biases, is_relu))
        return View(len(self.layers) - 1, np.arange(prod(shape)).reshape(shape))

    def _weigh(self, taps: View, weights: Array) -> View:
        term, shape = weighted(taps, weights)
        return self._add([term], [], shape, False)

    def _scaled(self, x: Value, scale: Any) -> Value:
        if np.ndim(scale) == 0 and scale == 1:
            return x
        if isinstance(x, View):
            return self._weigh(View(x.layer, x.neurons[..., None]), np.asarray(scale)[..., None])
        return _folded(np.multiply, x, np.asarray(scale))

    def _sum(self, parts: Sequence[Value], is_relu: bool = False) -> View:
        shape = np.broadcast_shapes(*(part.shape for part in parts))
        check_size(*shape)
        terms, biases = list[Term](), list[Array]()
        for part in parts:
            if not isinstance(part, View):
                biases.append(np.broadcast_to(part, shape).ravel())
                continue
            neurons, layer = np.broadcast_to(part.neurons, shape).ravel(), self.layers[part.layer]
            is_plain = part.layer and not layer.is_relu and len(layer.terms + layer.biases) <= _MOST_MERGED
            if is_plain and np.array_equal(neurons, np.arange(layer.size)):
                terms, biases = terms + layer.terms, biases + layer.biases
            else:
                terms.append(weighted(View(part.layer, neurons[:, None]), _ONE)[0])
        return self._add(terms, biases, shape, is_relu)

    def _variable(self, x: Value) -> View:
        return x if isinstance(x, View) else self._sum([x])

    def _product(self, a: Value, b: Value) -> View:
        """As numpy's matmul: a vector is a row on the left and a column on the right."""
        drop = (-2,) * (len(a.shape) == 1) + (-1,) * (len(b.shape) == 1)
        if a.shape[-1] != b.shape[max(len(b.shape) - 2, 0)]:
            raise BadInput(f"the shapes {a.shape} and {b.shape} do not fit")
        a = _view(a, lambda m: np.atleast_2d(m)[..., :, None, :])
        b = _view(b, lambda m: (m[:, None] if m.ndim == 1 else m).swapaxes(-1, -2)[..., None, :, :])
        a, b = (b, a) if isinstance(b, View) else (a, b)
        y = self._weigh(self._variable(a), _constant(b))
        return View(y.layer, y.neurons.squeeze(drop))

    def _convolve(self, x: View, kernel: Array, given: dict[str, Any], transposed: bool) -> View:
        places = windows.taps(x.shape[2:], kernel.shape[2:], given, transposed)
        batch, groups, outputs = x.shape[0], given.get("group", 1), places.shape[:-1]
        taps = windows.under(x.neurons, places).reshape(batch, groups, 1, -1, prod(outputs), places.shape[-1])
        kernel = kernel.reshape(groups, -1, kernel.shape[1], places.shape[-1])
        kernel = kernel.swapaxes(1, 2) if transposed else kernel
        if kernel.shape[2] != taps.shape[3]:
            raise BadInput("its kernel does not fit the channels")
        taps = taps.swapaxes(3, 4).reshape(batch, groups, 1, prod(outputs), -1)
        y = self._weigh(View(x.layer, taps), kernel.reshape(*kernel.shape[:2], 1, -1))
        return View(y.layer, y.neurons.reshape(batch, -1, *outputs))


def _array(tensor: onnx.TensorProto) -> Array:
    """Integers keep their type, since arithmetic on them wraps at its ends."""
    array = numpy_helper.to_array(tensor)
    kind = array.dtype.kind
    return array if kind == "i" else array.astype({"f": np.float64, "b": np.int64}[kind])


def _folded(operation: np.ufunc, *operands: Array) -> Array:
    """Exact arithmetic on constants. Integers stay so, for shapes, and their quotients are truncated."""
    check_size(32, *np.broadcast_shapes(*(operand.shape for operand in operands)))
    result, is_whole = np.asarray(operation(*map(exact, operands))), operands[0].dtype.kind == "i"
    if any(max(abs(n.numerator), n.denominator) >> (31 if is_whole else 4096) for n in result.flat):
        raise BadInput("a constant grows past the limit")
    return np.vectorize(int, otypes=[np.int64])(result).astype(operands[0].dtype) if is_whole else result


def _view(x: Value, move: Any) -> Value:
    return View(x.layer, np.asarray(move(x.neurons))) if isinstance(x, View) else np.asarray(move(x))


def _constant(value: Value) -> Array:
    if isinstance(value, View):
        raise BadInput("an operand depends on the input, so it is not piecewise linear")
    return value


def _by_channel(value: Value, x: Value) -> Array:
    return _constant(value).reshape(-1, *[1] * (len(x.shape) - 2))


def _axes(inputs: list[Any], given: dict[str, Any]) -> Any:
    return given.get("axes", ()) if len(inputs) < 2 or inputs[1] is None else _constant(inputs[1])


def _cast(x: Value, dtype: np.dtype[Any]) -> Value:
    """Over the reals a change of precision does nothing, except to a stored constant."""
    if dtype.char not in "efd" + np.typecodes["Integer"]:
        raise BadInput(f"proofs do not cover the type {dtype}")
    if isinstance(x, View) and dtype.kind == "f":
        return x
    if isinstance(x, View) or x.dtype == object:
        raise BadInput("it rounds a computed number")
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return x.astype(dtype).astype(np.float64)
    end = 2 ** (8 * dtype.itemsize - 1)
    if x.dtype.kind == "f" and not ((-end <= np.trunc(x)) & (x < end)).all():
        raise BadInput(f"runtimes disagree on a number that does not fit into {dtype}")
    return x.astype(dtype)


def _root(number: Fraction) -> Fraction:
    scaled = number.numerator * number.denominator << 2 * _ROOT_BITS
    return Fraction(isqrt(scaled), number.denominator << _ROOT_BITS)
