"""Searches for inputs that a classifier gets wrong."""

from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from outerbound import _core
from outerbound.arguments import class_labels, sample_indices, thread_count, whole_number
from outerbound.bounding import unknown_model
from outerbound.errors import InputError, check_choice
from outerbound.graph.native import forward
from outerbound.graph.program import Floats, Indices
from outerbound.methods import job_options
from outerbound.network import Network
from outerbound.regions import Ball, Region, Samples, native_regions, sample_shape, unchecked_box

ATTACK_METHODS = ("pgd", "fgsm")
LOSSES = ("auto", "cross-entropy", "margin")  # in the order of the core's Loss
STEPS = 30
RESTARTS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Attack:
    """`inputs` holds a point of each region: one that fools the network where `found`, else the best tried."""

    found: NDArray[np.bool_]
    inputs: Samples

    def __repr__(self) -> str:
        return f"Attack(samples={len(self.found)}, found={np.count_nonzero(self.found)})"


def attack(
    net: Any,
    region: Region,
    labels: ArrayLike,
    method: str = "pgd",
    seed: int = 0,
    *,
    steps: int | None = None,
    restarts: int | None = None,
    loss: str = "auto",
    targets: ArrayLike | None = None,
    guided: bool = True,
    indices: ArrayLike | None = None,
    threads: int | None = None,
) -> Attack:
    """Look in each region for an input that is not classified as its label, or is as its one of `targets`.

    pgd makes one run of `steps` from the centre, and up to `restarts` more. If `guided`, crown first
    rules out the samples and classes it can, and gives a starting point. `indices` are the samples'
    places in their data set; with `seed` they fix the result, however the work is divided.
    """
    return _attack(
        net,
        region,
        labels,
        method,
        seed,
        steps=steps,
        restarts=restarts,
        loss=loss,
        targets=targets,
        guided=guided,
        indices=indices,
        threads=threads,
    )


@singledispatch
def _attack(net: object, *arguments: Any, **options: Any) -> Attack:
    raise unknown_model(net)


@_attack.register
def _attack_network(
    net: Network,
    region: Region,
    labels: ArrayLike,
    method: str,
    seed: int,
    *,
    loss: str,
    targets: ArrayLike | None,
    indices: ArrayLike | None,
    threads: int | None,
    **settings: Any,
) -> Attack:
    check_choice("loss", loss, LOSSES)
    options = attack_options(method, seed, threads=threads, **settings)
    regions = native_regions(region, net._flatten)
    classes = _goal_classes(labels, targets, len(region), net.output_size)
    goal = (classes, LOSSES.index(loss), targets is not None)
    places = sample_indices(indices, len(region))
    points, merits = _core.misclassify(net._graph(), regions, options, places, None, *goal)
    inputs = as_samples(points, region)
    found = merits >= 0
    winners = predictions(net._graph(), net._flatten(inputs[found]), threads)
    found[found] = (winners >= 0) & ((winners == classes[found]) == (targets is not None))
    return Attack(found, inputs)


def attack_options(
    method: str,
    seed: int,
    *,
    steps: int | None = None,
    restarts: int | None = None,
    guided: bool = False,
    random_start: bool = False,
    threads: int | None = None,
) -> _core.AttackOptions:
    check_choice("attack method", method, ATTACK_METHODS)
    if method == "fgsm":
        if steps is not None or restarts is not None:
            raise InputError("fgsm is a single step; steps and restarts belong to the method pgd")
        steps, restarts, guided = 1, 0, False
    return _core.AttackOptions(
        steps=whole_number("steps", STEPS if steps is None else steps, 0, 10**6),
        restarts=whole_number("restarts", RESTARTS if restarts is None else restarts, 0, 10**6),
        random_start=random_start,
        stop_at_goal=True,
        guided=bool(guided),
        seed=whole_number("seed", seed, 0, 2**64 - 1),
        threads=thread_count(threads),
    )


def as_samples(points: Floats, region: Region) -> Samples:
    """The core's points in the region's shape and type, which holds them exactly."""
    dtype = region.x.dtype if isinstance(region, Ball) else np.result_type(region.lower, region.upper)
    with _core.DefaultFloats():
        return points.astype(dtype, copy=False).reshape(len(points), *sample_shape(region))


def enclose_outputs(graph: _core.Graph, x: Samples, threads: int | None) -> tuple[Floats, Floats]:
    """Rigorous bounds on the outputs at the rows of x."""
    points = unchecked_box(x, x)
    options = job_options(points, "ibp", dtype="float64", threads=threads)
    return _core.bounds(graph, native_regions(points), options, None, False)[:2]


def predictions(graph: _core.Graph, x: Samples, threads: int | None) -> Indices:
    """The class that wins at each row, both as computed and in exact arithmetic, or -1 if that is in doubt.

    Of equal outputs the first wins.
    """
    winners = forward(graph, x, threads).argmax(axis=1)[:, None]
    lower, upper = enclose_outputs(graph, x, threads)
    least, classes = np.take_along_axis(lower, winners, axis=1), np.arange(graph.output_size)
    beaten = np.where(classes < winners, least > upper, least >= upper) | (classes == winners)
    return np.where(beaten.all(axis=1), winners[:, 0], -1)


def _goal_classes(labels: ArrayLike, targets: ArrayLike | None, samples: int, outputs: int) -> Indices:
    classes = class_labels(labels, samples, outputs)
    if targets is None:
        return classes
    try:
        wanted = class_labels(targets, samples, outputs)
    except InputError as error:
        raise InputError(f"targets: {error}") from error
    if (wanted == classes).any():
        raise InputError(f"the target of sample {(wanted == classes).argmax()} is its own label")
    return wanted
