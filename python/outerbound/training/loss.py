"""The bound of the worst cross-entropy as a loss, alone or with an attack."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from outerbound import _core
from outerbound.base.arguments import class_labels, is_double, thread_count, whole_number
from outerbound.base.errors import InputError, check_choice
from outerbound.base.regions import Ball, Region, as_box, as_rows, check_region, native_regions
from outerbound.base.types import Floats, Indices, Samples
from outerbound.models.network import Network, as_network
from outerbound.queries.model import class_indices, fitted
from outerbound.training.parameters import Parameters
from outerbound.training.settings import BOUND_SHARE, BOUNDS, BOX_SHARE, number

_CROSS_ENTROPY = 1  # in the core's Loss


def robust_loss(
    net: Network,
    region: Region,
    labels: ArrayLike,
    method: str = "wong-kolter",
    *,
    bound_share: float = BOUND_SHARE,
    box_share: float = BOX_SHARE,
    attack_steps: int = 10,
    seed: int = 0,
    dtype: DTypeLike = "float32",
    threads: int | None = None,
) -> tuple[float, dict[str, Floats]]:
    """The mean of `certify(..., deployed=False).loss`, and its gradient by each initialiser of weights.

    The gradient includes what flows through the bounds of the neurons. It is NaN if the loss is infinite.
    The losses of mtl-ibp and sabr rest on an attack, whose point counts as fixed; they are no bounds.
    """
    check_choice("method", method, BOUNDS)
    bound_share, box_share = number("bound_share", bound_share, 1), number("box_share", box_share, 1)
    steps, seed = whole_number("attack_steps", attack_steps, 1), whole_number("seed", seed, 0, 2**63 - 1)
    region = fitted(as_network(net), region)
    check_region(region)
    labels = class_indices(net, labels, len(region))
    parameters = Parameters(net._classifier(), thread_count(threads), is_double(dtype))
    regions, classes = samples_for(parameters, region, labels)
    points, share = None, bound_share if method == "mtl-ibp" else 1.0
    if method != BOUNDS[method]:
        options = attack_options(steps, seed, thread_count(threads), share > 0)
        worst = worst_points(parameters, options, classes, np.arange(len(classes)), regions)
        if method == "mtl-ibp":
            points = as_points(worst)
        else:
            regions = _core.Regions.boxes(*small_boxes(*ends_of(region, method), worst, box_share))
    found = parameters.evaluate(classes, points, regions, BOUNDS[method], (1 - share, share))
    loss = float(share * found.robust.mean() + (1 - share) * found.plain.sum() / len(classes))
    gradient = parameters.gradient()
    return loss, parameters.named(gradient if np.isfinite(loss) else np.full_like(gradient, np.nan))


def samples_for(parameters: Parameters, region: Region, labels: ArrayLike) -> tuple[_core.Regions, Indices]:
    regions = native_regions(region, parameters.start._flatten)
    classes = class_labels(labels, len(region), parameters.start.output_size)
    if not len(classes):
        raise InputError("a loss needs at least one sample")
    return regions, classes


def as_points(rows: Samples) -> _core.Regions:
    return _core.Regions.boxes(rows, rows)


def attack_options(steps: int, seed: int, threads: int, is_bounded: bool) -> _core.AttackOptions:
    options = _core.AttackOptions(
        steps=steps,
        restarts=0,
        random_start=True,
        stop_at_goal=False,
        guided=False,
        seed=seed,
        threads=threads,
    )
    # A step across the whole box reaches a corner at once. Without a bound in the loss it is plain PGD,
    # since a network would learn to foil so long a step and nothing else.
    if is_bounded:
        options.chords, options.rate = True, 2
    return options


def worst_points(
    parameters: Parameters,
    options: _core.AttackOptions,
    labels: Indices,
    streams: Indices,
    regions: _core.Regions,
    latent_map: Any = None,
) -> Floats:
    """The attack runs in float32, so parameters in float64 must still have their first values."""
    present = None if isinstance(parameters.loss, _core.DoubleBatchLoss) else parameters.loss
    goal = (labels, _CROSS_ENTROPY, False)
    return _core.misclassify(parameters.graph, regions, options, streams, latent_map, *goal, present)[0]


def ends_of(region: Region, method: str) -> tuple[Samples, Samples]:
    """The rows of the box around each region."""
    if method == "sabr" and isinstance(region, Ball) and region.norm != np.inf:
        raise InputError("the method sabr takes boxes, and so only the norm inf; mtl-ibp takes any")
    box = as_box(region)
    return as_rows(box.lower), as_rows(box.upper)


def small_boxes(lower: Samples, upper: Samples, worst: Floats, share: float) -> tuple[Floats, Floats]:
    """SABR's: each has this share of its box's width, and is as near to the worst point as fits inside."""
    width = share * np.subtract(upper, lower, dtype=np.float64)
    start = np.clip(worst - width / 2, lower, upper - width)
    return start, start + width
