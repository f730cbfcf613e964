"""A network's trainable numbers as one vector, and the core's loss as a function of that vector."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from outerbound import _core
from outerbound.base.types import Floats, Indices
from outerbound.graph.expression import Expression, steps
from outerbound.graph.fold import fold
from outerbound.graph.layers import bias_of
from outerbound.graph.native import compile_program
from outerbound.graph.origins import initialisers, pull_back, refreshed
from outerbound.graph.program import Layer
from outerbound.graph.terms import weight_of
from outerbound.models.network import Network
from outerbound.training.normalisation import Normalisation, with_input_apart, without_normalisations


class Losses(NamedTuple):
    """One entry per sample, or none for what was not asked for."""

    plain: Floats
    correct: NDArray[np.bool_]
    robust: Floats
    margins: Floats


class Watch(NamedTuple):
    """A layer whose bounds enter a loss: room for them and for their moments, and the gradient by each."""

    layer: int
    bounds: Floats | None = None
    moments: Floats | None = None
    by_bounds: Floats | None = None
    by_moments: Floats | None = None


class Parameters:
    """`values` holds the initialisers one after another. Call `changed` after writing to it.

    Most of the core's numbers are merely initialisers rearranged, which the core looks up itself. The
    others, such as weights with a folded normalisation, are kept after `values` and computed anew.

    If it `normalises`, the core folds the batch normalisations itself, by the `statistics`: for each, its
    mean and variance, which can be written like `values`. With `input_apart`, the input's fixed scaling is
    a layer of its own, so that nothing need be computed anew for it.
    """

    def __init__(
        self,
        net: Network,
        threads: int,
        in_double: bool = False,
        normalises: bool = False,
        input_apart: bool = False,
    ) -> None:
        self.start = net
        self.normalisations: list[Normalisation] = []
        program = net._program(fold=False)
        if input_apart:
            program = with_input_apart(program)
        if normalises:
            program, self.normalisations = without_normalisations(net, program)
        else:
            with _core.DefaultFloats():
                program = fold(program)
        stored = initialisers(program)
        for norm in self.normalisations:
            stored |= {name: array for name, array in zip(norm.names[:2], norm.arrays, strict=False) if name}
        self.program = program
        self.shapes = {name: value.shape for name, value in stored.items()}
        parts: list[Floats] = []
        size = 0

        def allot(value: Floats) -> slice:
            nonlocal size
            parts.append(value.ravel())
            size += value.size
            return slice(size - value.size, size)

        self._spans = {name: allot(value) for name, value in stored.items()}
        trainable, zero = size, allot(np.zeros(1)).start
        norms = []
        statistics = []
        for norm in self.normalisations:
            names = (*norm.names[:2], None, None)
            own = [
                self._spans[name] if name else allot(a) for name, a in zip(names, norm.arrays, strict=True)
            ]
            statistics.append(slice(own[2].start, own[3].stop))
            owners = [rows.tolist() for rows in norm.owners]
            norms.append(
                (norm.layer, norm.epsilon, len(norm.arrays[0]), [span.start for span in own], owners)
            )
        places = []
        derived_layers = []
        self._derived_spans: list[slice | None] = []
        for layer in program.layers:
            spans: list[slice | None] = []
            for expression in _arrays(layer):
                parts_of = steps([expression])
                rearranged = all(step.operation in ("stored", "moved") for step in parts_of)
                found: dict[Expression, Indices] = {}
                # Places count from 1 here, because a move marks the zeros that it inserts with 0.
                for step in parts_of if rearranged else [expression]:
                    if rearranged and step.move is not None:
                        found[step] = step.move(*(found[operand] for operand in step.operands))
                    else:
                        span = allot(step.value) if step.name is None else self._spans[step.name]
                        found[step] = np.arange(span.start + 1, span.stop + 1).reshape(step.shape)
                places.append(np.where(found[expression] > 0, found[expression] - 1, zero).ravel())
                follows = not rearranged and any(step.name is not None for step in parts_of)
                spans.append(span if follows else None)
            if any(spans):
                derived_layers.append(layer)
                self._derived_spans += spans
        self._original = self._derived = replace(program, layers=tuple(derived_layers))
        self._vector = np.concatenate(parts)
        self._gradient = np.zeros(size)
        self.values = self._vector[:trainable]
        self.statistics = [self._vector[span].reshape(2, -1) for span in statistics]
        native = _core.DoubleBatchLoss if in_double else _core.BatchLoss
        self.graph = compile_program(program, trainable=True)
        self.loss = native(self.graph, np.concatenate(places), size, norms, threads)

    def named(self, vector: Floats) -> dict[str, Floats]:
        """Views of a vector like `values`, by initialiser."""
        return {name: vector[span].reshape(self.shapes[name]) for name, span in self._spans.items()}

    def changed(self, batch: _core.Regions | None = None, following: Sequence[Normalisation] = ()) -> None:
        """The normalisations `following` take their statistics from the points of the batch."""
        if self._derived_spans:
            self._derived = refreshed(self._original, self.named(self.values))
            for expression, span in self._derived_arrays():
                self._vector[span] = expression.value.ravel()
        self.loss.set_parameters(self._vector, batch, [norm.layer for norm in following])

    def evaluate(
        self,
        labels: Indices,
        points: _core.Regions | None,
        regions: _core.Regions | None,
        method: str,
        shares: tuple[float, float] | None = None,
        draws: Floats | None = None,
        *,
        by_margins: Floats | None = None,
        watches: Sequence[Watch] = (),
        by_boxes: Floats | None = None,
    ) -> Losses:
        """The plain loss at `points` and the robust one over `regions`.

        `shares` weights the means of the two, and adds their gradient to what `gradient` will return.
        With `draws`, uniform in [0, 1), the robust gradient is a quicker, unbiased estimate. `by_margins`
        takes the robust loss's place. `by_boxes` is room for the gradient by the regions' two ends.
        """
        each = shares and (shares[0] / len(labels), shares[1] / len(labels))
        found = self.loss.evaluate(
            labels, points, regions, method, each, draws, by_margins, list(watches), by_boxes
        )
        return Losses(*found)

    def gradient(self, by_batch: Floats | None = None) -> Floats:
        """The sum since the last call, which the next one overwrites. It flows through a batch's statistics,
        and `by_batch` is room for the part that reaches its points.
        """
        self.loss.take_gradient(self._vector, self._gradient, by_batch)
        pairs = [(expression, self._gradient[span]) for expression, span in self._derived_arrays()]
        for name, part in pull_back(pairs).items():
            self._gradient[self._spans[name]] += part.ravel()
        return self._gradient[: len(self.values)]

    def network(self) -> Network:
        """The model with the present values, rounded to its own precision."""
        from onnx import helper, numpy_helper

        model = self.start.to_onnx()
        values = self.named(self.values)
        for norm, statistics in zip(self.normalisations, self.statistics, strict=True):
            values |= {name: row for name, row in zip(norm.names[2:], statistics, strict=True) if name}
        for tensor in model.graph.initializer:
            if tensor.name in values:
                array = values[tensor.name].astype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
                tensor.CopyFrom(numpy_helper.from_array(array.reshape(tuple(tensor.dims)), tensor.name))
        return Network(model)

    def _derived_arrays(self) -> Iterator[tuple[Expression, slice]]:
        expressions = (expression for layer in self._derived.layers for expression in _arrays(layer))
        for expression, span in zip(expressions, self._derived_spans, strict=True):
            if span is not None:
                yield expression, span


def _arrays(layer: Layer) -> list[Expression]:
    """In the order in which the core counts its numbers."""
    return [*map(weight_of, layer.terms), bias_of(layer)]
