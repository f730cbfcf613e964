"""The samples of a run, and what may be done to them."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from outerbound import _core
from outerbound.errors import InputError
from outerbound.graph.program import Floats, Indices
from outerbound.regions import Ball, Samples, as_rows
from outerbound.training.settings import number

# The core's attack on the present weights: from regions, and a map from their points to the network's
# inputs if they are not inputs themselves, to the worst point found in each region.
Search = Callable[[_core.Regions, Any], Floats]


class Threat(Protocol):
    """A `strength` is a share of the training size; None stands for the size that is tested."""

    x: Samples

    def worst(self, batch: Indices, strength: float | None, search: Search) -> Samples:
        """The perturbed inputs, as contiguous rows."""

    def identity(self) -> dict[str, Any]:
        """The settings, by name, that a checkpoint must share. Each is an array or can be JSON."""


class BallThreat:
    def __init__(self, ball: Ball, train_eps: float | None) -> None:
        self.x = ball.x
        self._ball, self._rows = ball, as_rows(ball.x)
        self._radii = ball.eps if train_eps is None else np.full(len(ball), number("train_eps", train_eps))

    def regions(self, batch: Indices, strength: float | None) -> _core.Regions:
        radii = self._ball.eps[batch] if strength is None else strength * self._radii[batch]
        return _core.Regions.balls(self._rows[batch], radii, self._ball.norm, self._ball.clip)

    def worst(self, batch: Indices, strength: float | None, search: Search) -> Samples:
        return search(self.regions(batch, strength), None)

    def identity(self) -> dict[str, Any]:
        ball = self._ball
        clip = None if ball.clip is None else np.stack(ball.clip)
        return {"eps": ball.eps, "train_eps": self._radii, "norm": f"{ball.norm:g}", "clip": clip}


def threat_of(x: Any, method: str, *, train_eps: float | None, **ball: Any) -> Threat:
    """What `train` makes of its second argument, and of the keywords of a `Ball` that are not None."""
    given = {name: value for name, value in ball.items() if value is not None}
    if not isinstance(x, Ball):
        if "eps" not in given and method != "standard":
            raise InputError("give eps, the radius to train for; only the method standard needs none")
        return BallThreat(Ball(x, **{"eps": 0.0, **given}), train_eps)
    if given:
        raise InputError(
            f"{next(iter(given))} cannot be given beside a {type(x).__name__}, which has its own"
        )
    return BallThreat(x, train_eps)
