"""Making terms from expressions, and applying them to expressions."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import TypeVar

import numpy as np

from outerbound.base.errors import InputError
from outerbound.base.types import Floats, Indices
from outerbound.graph.expression import Expression, moved, stored
from outerbound.graph.program import Conv, Dense, Sparse, Term

AnyTerm = TypeVar("AnyTerm", bound=Term)

MOST_STENCIL_ENTRIES = 2**25
# A sparse row costs about this many dense entries for each of its own, and small matrices cost nothing.
_SPARSE_COST = 32
_LEAST_ENTRIES = 4096


def weight_of(term: Term) -> Expression:
    return term.origin or stored(term.weight)


def with_weight(term: AnyTerm, weight: Expression) -> AnyTerm:
    return replace(term, weight=weight.value, origin=weight)


def sparse(source: int, columns: Indices, weight: Expression | None = None) -> Sparse:
    """A term from a table of shape (rows, entries), in which -1 is no entry. Weights default to 1."""
    present = columns >= 0
    starts = np.concatenate([[0], np.cumsum(present.sum(axis=1))])
    kept = slice(None) if present.all() else present.ravel()  # a slice copies nothing
    entries = moved(lambda table: table.reshape(-1)[kept], (weight or stored(1.0)).broadcast(columns.shape))
    return Sparse(source, starts, columns.reshape(-1)[kept], entries.value, entries)


def table(term: Sparse) -> tuple[Indices, Expression]:
    """The columns and weights from which `sparse` would make this term."""
    rows, length, weight = len(term.starts) - 1, max(row_length(term), 1), weight_of(term)
    if len(term.columns) == rows * length:
        return term.columns.reshape(rows, length), weight.reshape(rows, length)
    places = term.starts[:-1, None] + np.arange(length)
    places[places >= term.starts[1:, None]] = -1
    return np.append(term.columns, -1)[places], stored(1.0) if weight.always(1) else weight.take(places)


def dense(source: int, source_size: int, columns: Indices, weight: Expression) -> Dense:
    """A term whose weight's columns multiply these distinct neurons, or nothing where they are -1."""
    if not is_range(columns, source_size):
        places = np.full(source_size, -1)
        places[columns[columns >= 0]] = np.flatnonzero(columns >= 0)
        weight = weight.take(places, axis=1)
    return Dense(source, weight.value, weight)


def is_nearly_zero(weight: Floats) -> bool:
    return weight.size >= _LEAST_ENTRIES and _SPARSE_COST * int(np.count_nonzero(weight != 0)) <= weight.size


def compacted(term: Dense) -> Dense | Sparse:
    """A matrix that is nearly all zeros loses them, and its origin."""
    weight = term.weight
    if not is_nearly_zero(weight):
        return term
    if weight.flags.f_contiguous:  # as a MatMul leaves it, and far quicker to read in that order
        columns, rows = np.divmod(np.flatnonzero(weight.T != 0), len(weight))
    else:
        rows, columns = np.divmod(np.flatnonzero(weight != 0), weight.shape[1])
    return from_entries(term.source, len(weight), rows, columns, weight[rows, columns])


def from_entries(source: int, size: int, rows: Indices, columns: Indices, weights: Floats) -> Sparse:
    order = np.lexsort((columns, rows))
    starts = np.searchsorted(rows[order], np.arange(size + 1)).astype(np.int64)
    return Sparse(source, starts, columns[order], weights[order])


def row_length(term: Term) -> int:
    """The most products that one neuron takes from the term."""
    if isinstance(term, Sparse):
        return int(np.diff(term.starts).max())
    return prod(term.weight.shape[1:])


def is_range(neurons: Indices, size: int) -> bool:
    return np.array_equal(neurons.ravel(), np.arange(size))


def distinct(neurons: Indices) -> bool:
    """Whether no neuron occurs twice."""
    return bool((np.bincount(neurons[neurons >= 0]) <= 1).all())


def windows(
    inputs: Sequence[int],
    outputs: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
) -> Indices:
    """The input position under each tap, or -1 in the padding: shape (output positions, taps)."""
    places = np.zeros((1, 1), np.int64)
    for size, count, taps, stride, pad, dilation in zip(
        inputs, outputs, kernel, strides, pads, dilations, strict=True
    ):
        along = (np.arange(count)[:, None] * stride + np.arange(taps) * dilation - pad)[None, :, None, :]
        before = places[:, None, :, None]
        inside = (before >= 0) & (along >= 0) & (along < size)
        places = np.where(inside, before * size + along, -1).reshape(len(places) * count, -1)
    return places


def conv_source(term: Conv) -> Indices:
    """The neurons that a convolution reads, in shape (channels, positions)."""
    channels = term.weight.shape[1] * term.groups
    neurons = np.arange(channels * prod(term.input_hw))
    return neurons.reshape(-1, channels).T if term.channels_last else neurons.reshape(channels, -1)


def stencil_entries(term: Conv) -> int:
    """How many entries `applied` lays out for a convolution's windows."""
    return prod(term.output_hw) * term.groups * row_length(term)


def applied(term: Term, x: Expression) -> Expression:
    """The term's matrix times the vector x."""
    weight = weight_of(term)
    if isinstance(term, Dense):
        return (weight @ x.reshape(-1, 1)).reshape(-1)
    if isinstance(term, Sparse):
        columns, weight = table(term)
        rows, length = columns.shape
        if length == 1:
            return (weight * x.take(columns)).reshape(-1)
        weight = weight.broadcast(columns.shape).reshape(rows, 1, length)
        return (weight @ x.take(columns[:, :, None])).reshape(-1)
    if stencil_entries(term) > MOST_STENCIL_ENTRIES:
        raise InputError(f"a convolution's windows are past the limit of {MOST_STENCIL_ENTRIES:,} entries")
    taps = windows(term.input_hw, term.output_hw, weight.shape[2:], term.strides, term.pads, term.dilations)
    patches = np.where(taps.T >= 0, conv_source(term)[:, taps.T], -1).reshape(term.groups, -1, len(taps))
    planes = weight.reshape(term.groups, -1, row_length(term)) @ x.take(patches)
    return moved(lambda z: z.reshape(-1, z.shape[-1]).T.ravel(), planes)
