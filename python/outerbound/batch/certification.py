"""Certifying and attacking a data set piece by piece, and counting the outcomes."""

import functools
import itertools
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from outerbound.base.errors import InputError
from outerbound.base.regions import Ball, Region
from outerbound.base.types import Array, Floats, Indices
from outerbound.batch.perturbation import Perturbation
from outerbound.batch.results import Format
from outerbound.batch.work import Work, over_samples
from outerbound.data.collection import Data
from outerbound.distortions.distortion import Distortion
from outerbound.models.loading import AnyNetwork
from outerbound.models.network import Network
from outerbound.models.samples import own_labels
from outerbound.queries.attack import attack
from outerbound.queries.certify import certify
from outerbound.queries.results import STATUSES, Attack, Certificate

ATTACKS = ("fgsm", "pgd")
# A search follows the clock, so one that is run again gets this many times its timeout.
SECOND_CHANCE = 10
_PROBE_SECONDS = 1.0
_PROBE_BYTES = 1e9


class Row(NamedTuple):
    """One sample at one radius. `fgsm` and `pgd` say whether it is wrong under that attack, if tried."""

    sample: int
    eps: float
    label: int
    status: str
    margin: float
    loss: float
    decided_by: str
    fgsm: bool | None
    pgd: bool | None
    capped: bool
    real_only: bool | None = None
    pixel: int | None = None  # With a label for each pixel, each has a row.
    counterexample: Array | None = None  # Only on request, and never in the CSV file.
    latent: Array | None = None  # Likewise, if a distortion makes the counterexample from one.


FORMAT = Format(
    "outerbound-certify",
    Row,
    lambda settings: [(eps,) for eps in settings["eps"] for _ in range(settings.get("pixels") or 1)],
    optional={"pixel": "pixels"},
)


@dataclass(frozen=True)
class Settings(Perturbation):
    method: str = "auto"
    attack: bool = False
    timeout: float | None = None
    dtype: str = "float32"
    deployed: bool = True
    memory: float | None = None
    effort: float | None = None
    seed: int = 0
    distortion: str | None = None

    def region(self, x: Floats, eps: float, indices: Indices) -> Region | Distortion:
        if self.distortion is not None:
            return Distortion(self.distortion, x, eps, self.seed, indices=indices)
        return self.around(x, eps)


def certification(
    model: AnyNetwork, data: Data, indices: range, settings: Settings, counterexamples: bool = False
) -> Work[list[Row]]:
    """The job of certifying these samples. Its rows come by sample, and then by radius."""
    task = functools.partial(certify_samples, model, settings, counterexamples)
    hardest = functools.partial(_hardest_seconds, model, settings, data[:1])
    work = over_samples(task, data, indices)
    return replace(work, hardest=hardest, largest=1 if data.pixels else work.largest)


def _hardest_seconds(model: AnyNetwork, settings: Settings, first: Data) -> float:
    """What a sample would take that goes through every step: `auto` and attacks stop early on most."""
    if settings.method == "complete":
        return len(settings.eps) * (settings.timeout or math.inf)
    if not isinstance(model, Network) or not (settings.method == "auto" or settings.attack):
        return 0.0
    if settings.distortion or first.pixels:  # Its cells, positions or pixels may be many.
        return math.inf
    began, labels = time.perf_counter(), own_labels(model, first.labels())
    if settings.method == "auto":
        memory = settings.memory or _PROBE_BYTES
        dearest = replace(settings, method="alpha-crown", attack=False, timeout=_PROBE_SECONDS, memory=memory)
        try:
            _certify_at(model, dearest, max(settings.eps), np.arange(1), first, False, threads=1)
        except InputError:  # The model is too large for it.
            return math.inf
    # With no room to move, an attack takes all its steps.
    attack(model, Ball(first.samples(), 0.0), labels, guided=False, timeout=_PROBE_SECONDS, threads=1)
    seconds = time.perf_counter() - began
    return math.inf if seconds >= _PROBE_SECONDS else len(settings.eps) * seconds


def certify_samples(
    model: AnyNetwork,
    settings: Settings,
    counterexamples: bool,
    indices: Indices,
    data: Data,
    threads: int | None,
) -> list[Row]:
    by_radius = [
        _certify_at(model, settings, eps, indices, data, counterexamples, threads) for eps in settings.eps
    ]
    return sorted(itertools.chain(*by_radius), key=lambda row: row.sample)


def _certify_at(
    model: AnyNetwork,
    settings: Settings,
    eps: float,
    indices: Indices,
    data: Data,
    counterexamples: bool,
    threads: int | None,
) -> Iterator[Row]:
    x, labels = data.samples(), own_labels(model, data.labels())
    result = certify(
        model,
        settings.region(x, eps, indices),
        labels,
        settings.method,
        settings.timeout,
        dtype=settings.dtype,
        deployed=settings.deployed,
        memory=settings.memory,
        effort=settings.effort,
        seed=settings.seed,
        indices=indices,
        threads=threads,
    )
    status, decided_by = result.status.ravel().astype(object), result.decided_by.ravel().astype(object)
    found = {k: _counterexample(result, k) for k in np.flatnonzero(status == "broken").tolist()}
    flags = [np.full(len(status), None) for _ in ATTACKS]
    if settings.attack:
        # No attack can move a certified sample, and a misclassified one needs none.
        flags = [status == "misclassified" for _ in ATTACKS]
        # auto has run PGD already. What that broke is credited to the first attack that can.
        by_auto = (decided_by == "attack") & (settings.method == "auto")
        flags[-1] |= by_auto
        for method, wrong in zip(ATTACKS, flags, strict=True):
            tried = np.flatnonzero(((status == "unknown") | (status == "broken")) & ~wrong)
            attacked = attack(
                model,
                settings.region(x[tried], eps, indices[tried]),
                labels[tried],
                method,
                settings.seed,
                indices=indices[tried],
                timeout=settings.timeout,
                memory=settings.memory,
                threads=threads,
            )
            wrong[tried] = attacked.found
            broken = wrong & ((status == "unknown") | by_auto)
            status[broken], decided_by[broken], by_auto[broken] = "broken", method, False
            found |= {tried[k]: _counterexample(attacked, k) for k in np.flatnonzero(broken[tried]).tolist()}
    real_only, pixels = result.real_only.ravel() & (status == "unknown"), data.pixels or 1
    places = np.tile(np.arange(pixels), len(x)) if data.pixels else np.full(len(x), None)
    columns: list[Array] = [indices.repeat(pixels), np.full(len(status), eps), data.labels(), status]
    columns += [
        result.margins.min(axis=-1),
        result.loss,
        decided_by,
        *flags,
        result.capped,
        real_only,
        places,
    ]
    rows = zip(*(column.ravel().tolist() for column in columns), strict=True)
    return (Row(*row, *(found.get(k, ()) if counterexamples else ())) for k, row in enumerate(rows))


def _counterexample(result: Certificate | Attack, k: int) -> tuple[Array, Array | None]:
    return result.inputs[k], None if result.latents is None else result.latents[k]


class Tally:
    """Counts of rows, by radius."""

    def __init__(self, radii: Iterable[float], attack: bool) -> None:
        self.radii = tuple(radii)
        self.attack = attack
        self._kinds: Counter[Row] = Counter()

    def add(self, rows: Iterable[Row]) -> None:
        self._kinds.update(
            Row(0, r.eps, 0, r.status, 0, 0, r.decided_by, r.fgsm, r.pgd, r.capped, r.real_only) for r in rows
        )

    def counts(self, eps: float) -> dict[str, int]:
        """Samples by status, and with attacks those that each leaves wrong, misclassified ones included."""
        kinds = [(row, count) for row, count in self._kinds.items() if row.eps == eps]
        counts = {status: sum(n for row, n in kinds if row.status == status) for status in STATUSES}
        samples = sum(counts.values())
        for method in ATTACKS if self.attack else ():
            counts[f"{method}_errors"] = sum(n for row, n in kinds if getattr(row, method))
        counts["real_only"] = sum(n for row, n in kinds if row.real_only)
        if capped := sum(n for row, n in kinds if row.capped):
            counts["capped"] = capped
        return {"samples": samples, "correct": samples - counts["misclassified"], **counts}

    def steps(self, eps: float) -> dict[str, int]:
        """How many samples each step certified or broke."""
        steps: Counter[str] = Counter()
        for row, count in self._kinds.items():
            if row.eps == eps and row.status in ("certified", "broken"):
                steps[row.decided_by] += count
        return dict(sorted(steps.items(), key=lambda step: (-step[1], step[0])))
