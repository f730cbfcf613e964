"""The operators that only move entries, as ONNX defines them."""

from math import prod
from typing import Any

import numpy as np

from .base import BadInput
from .fixed import Array
from .layers import check_size

# With the names of their inputs after the first, which older opsets have as attributes.
OPERATORS = dict.fromkeys(("Concat", "Flatten", "Transpose"), "") | {"Gather": "indices", "Tile": "repeats"}
OPERATORS |= {"Reshape": "shape", "Expand": "shape", "Squeeze": "axes", "Unsqueeze": "axes", "Split": "split"}
OPERATORS |= {"Slice": "starts ends axes steps", "Pad": "pads value axes"}


def move(operator: str, given: dict[str, Any], outputs: int, x: Array, *others: Array) -> list[Array]:
    axis, axes = given.get("axis", int(operator == "Flatten")), tuple(given.get("axes", ()))
    match operator:
        case "Concat":
            x = np.concatenate([x, *others], axis)
        case "Flatten":
            x = x.reshape(prod(x.shape[:axis]), -1)
        case "Reshape":
            copies = not given.get("allowzero")
            x = x.reshape([x.shape[i] if copies and not n else n for i, n in enumerate(given["shape"])])
        case "Transpose":
            x = x.transpose(given.get("perm"))
        case "Squeeze" | "Unsqueeze":
            x = x.squeeze(axes or None) if operator == "Squeeze" else np.expand_dims(x, axes)
        case "Gather":
            check_size(x.size // x.shape[axis], given["indices"].size)
            x = x.take(given["indices"], axis)
        case "Expand":
            x = np.broadcast_to(x, check_size(*np.broadcast_shapes(x.shape, given["shape"])))
        case "Tile":
            check_size(x.size, *given["repeats"])
            x = np.tile(x, given["repeats"])
        case "Split":
            lengths = given.get("split", [-(-x.shape[axis] // outputs)] * outputs)
            return np.split(x, np.cumsum(lengths[:-1], dtype=np.int64), axis)
        case "Slice":
            count = len(given["starts"])
            ends = axes or range(count), given["starts"], given["ends"], given.get("steps", [1] * count)
            for axis, start, end, step in zip(*ends, strict=True):
                if step < 0 and end >= 2**31 - 1:
                    raise BadInput("runtimes disagree on a negative step up to the greatest integer")
                x = x.take(np.arange(x.shape[axis])[max(start, -x.shape[axis]) : end : step], axis)
        case "Pad":
            widths, mode = np.zeros((x.ndim, 2), np.int64), given.get("mode", b"constant").decode()
            widths[list(axes or range(x.ndim))] = np.reshape(given["pads"], (2, -1)).T
            check_size(*widths.astype(object).sum(axis=1) + x.shape)
            x = np.pad(x, widths, {name: name for name in ("constant", "edge", "reflect", "wrap")}[mode])
    return [np.asarray(x)]
