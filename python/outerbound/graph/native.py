"""Hands programs to the core."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from outerbound import _core
from outerbound.base.arguments import thread_count
from outerbound.graph.program import Conv, Dense, Program
from outerbound.graph.terms import compacted


def compile_program(program: Program, trainable: bool = False) -> _core.Graph:
    """Unless it is `trainable`, a matrix that is nearly all zeros loses them."""
    builder = _core.GraphBuilder()
    sizes = [program.input_size, *(len(layer.bias) for layer in program.layers)]
    for layer in program.layers:
        for term in layer.terms:
            if isinstance(term, Dense) and not trainable:
                term = compacted(term)
            if isinstance(term, Dense):
                builder.add_dense(term.source, term.weight)
            elif isinstance(term, Conv):
                geometry = (term.input_hw, term.output_hw, term.strides, term.pads, term.dilations)
                builder.add_conv(term.source, term.weight, *geometry, term.groups, term.channels_last)
            else:
                builder.add_sparse(term.source, sizes[term.source], term.starts, term.columns, term.weight)
        builder.add_layer(layer.bias, layer.activation, layer.parameters)
        noise = layer.noise
        absolute = np.zeros(0) if noise.absolute is None else noise.absolute
        builder.set_noise(noise.relative, noise.floor, noise.limit, absolute, noise.of_sum, noise.per_addend)
        builder.set_promise(*layer.promise)
        if layer.multiplies:
            builder.multiply_terms()
        if layer.maximum is not None:
            builder.set_maximum(layer.maximum.source, layer.maximum.first, layer.maximum.second)
    return builder.build(program.input_size)


def forward(
    graph: _core.Graph, x: NDArray[np.floating[Any]], threads: int | None = None
) -> NDArray[np.floating[Any]]:
    """The outputs for contiguous rows of float32 or float64, computed in that type."""
    return _core.forward(graph, x, thread_count(threads)).astype(x.dtype, copy=False)
