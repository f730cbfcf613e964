"""Which inputs a convolution or a pool reads, as ONNX defines it."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from .base import BadInput
from .fixed import Array
from .layers import check_size

PADDING = -1
BEYOND = -2  # the padding too, where ceil_mode reaches


def taps(shape: Sequence[int], kernel: Sequence[int], attributes: Any, transposed: bool) -> Array:
    """The flat places in an image of this shape, as (*outputs, taps)."""
    rank, automatic = len(shape), attributes.get("auto_pad", b"NOTSET")
    if "output_shape" in attributes or (transposed and automatic.startswith(b"SAME")):
        raise BadInput("its padding must be given by pads")
    if attributes.get("ceil_mode") and automatic != b"NOTSET":
        raise BadInput("runtimes disagree on ceil_mode together with auto_pad")
    strides, dilations = (attributes.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads, extra = attributes.get("pads", [0] * 2 * rank), attributes.get("output_padding", [0] * rank)
    places = np.zeros([1] * 2 * rank, np.int64)
    for axis, (length, width, stride) in enumerate(zip(shape, kernel, strides, strict=True)):
        span, before, after = (width - 1) * dilations[axis] + 1, pads[axis], pads[rank + axis]
        if automatic.startswith(b"SAME"):
            both = (length - 1) // stride * stride + span - length
            if both < -1 or span > width:
                raise BadInput("runtimes disagree on this auto_pad")
            both = max(both, 0)
            before = both // 2 if automatic == b"SAME_UPPER" else both - both // 2
            after = both - before
        count, rest = divmod(length + before + after - span + stride, stride)
        count += bool(attributes.get("ceil_mode") and rest and count * stride < length + before)
        if transposed:
            count = (length - 1) * stride + span + extra[axis] - before - after
        check_size(places.size, count, width)
        outputs, offsets = np.arange(count)[:, None], np.arange(width) * dilations[axis]
        own = outputs * stride + offsets - before
        if transposed:
            own, missed = np.divmod(outputs + before - offsets, stride)
            own[missed > 0] = PADDING
        own = np.select([own >= length + after, (own < 0) | (own >= length)], [BEYOND, PADDING], own)
        own = own.reshape([{axis: count, rank + axis: width}.get(i, 1) for i in range(2 * rank)])
        outside = np.minimum(places, own)
        places = np.where(outside < 0, outside, places * length + own)
    return places.reshape(*places.shape[:rank], prod(kernel))


def under(neurons: Array, places: Array) -> Array:
    """The neurons of (batch, channels, *image) at these places, or -1."""
    check_size(*neurons.shape[:2], places.size)
    return np.where(places >= 0, neurons.reshape(*neurons.shape[:2], -1)[:, :, np.maximum(places, 0)], -1)


def pooled(operator: str, neurons: Array, axes: Any, attributes: Mapping[str, Any]) -> Array:
    """What each output of a pool or a reduction reads, along a last axis."""
    if operator in ("AveragePool", "MaxPool"):
        return under(neurons, taps(neurons.shape[2:], attributes["kernel_shape"], attributes, False))
    if operator.startswith("Global"):
        axes = range(2, neurons.ndim)
    elif not len(axes) and not attributes.get("noop_with_empty_axes"):
        axes = range(neurons.ndim)
    axes = [int(axis) for axis in axes]
    shape = neurons.sum(axis=tuple(axes), keepdims=bool(attributes.get("keepdims", 1))).shape
    return np.moveaxis(neurons, axes, range(-len(axes), 0)).reshape(*shape, -1)
