"""What a run minimises: one batch's loss under any method, with the penalties, and its gradient."""

from functools import partial
from math import nan
from typing import NamedTuple

import numpy as np

from outerbound import _core
from outerbound.base.errors import InputError
from outerbound.base.regions import Ball
from outerbound.base.types import Floats, Indices, Samples
from outerbound.training.augmentation import augmented
from outerbound.training.loss import as_points, attack_options, ends_of, small_boxes, worst_points
from outerbound.training.parameters import Parameters, Watch
from outerbound.training.regulariser import MOMENTS, regulariser
from outerbound.training.settings import BOUNDS, Settings
from outerbound.training.threats import Threat

# The statistics that a model keeps come from at most so many training samples, so many at a time.
_POPULATION, _AT_ONCE = 8192, 256


class Sums(NamedTuple):
    """Over a batch. The loss is without the penalties."""

    samples: int
    loss: float
    errors: float
    robust_errors: float


class Objective:
    def __init__(
        self, parameters: Parameters, threat: Threat, labels: Indices, settings: Settings, threads: int
    ) -> None:
        self.parameters, self.threat, self.labels, self.settings = parameters, threat, labels, settings
        self.rows = parameters.start._flatten(threat.x)
        self._attack = attack_options(
            settings.attack_steps, settings.seed, threads, settings.bounded_share() > 0
        )
        self._bound = BOUNDS.get(settings.method, "")
        if self._bound:
            ends_of(threat.balls(np.arange(1), None), settings.method)  # What does not fit is refused first.
        shape = threat.x.shape[1:]
        if (settings.crop or settings.flip) and (len(shape) < 2 or settings.crop >= min(shape[-2:])):
            raise InputError(
                f"crop and flip need images of shape ([channels,] height, width) that are larger than the "
                f"crop of {settings.crop}, but a sample has the shape {shape}"
            )
        if settings.batch_norm:
            _check_statistics(parameters)

    def measure(self, batch: Indices, step: int, strength: float, training: bool) -> Sums:
        """In training it takes up the present weights, and prepares `gradient`. Otherwise `settle` first."""
        settings, parameters, method = self.settings, self.parameters, self.settings.method
        threat, rows, labels = self.threat, self.rows[batch], self.labels[batch]
        random = np.random.default_rng([settings.seed, 0, 1 + step])
        if training and (settings.crop or settings.flip):
            threat, rows = threat.moved(augmented(threat.x[batch], settings.crop, settings.flip, random))
        if training:
            parameters.changed(as_points(rows), parameters.normalisations)
        size = strength if training else None
        mix, bounded = settings.plain_share(strength), settings.bounded_share()

        perturbed = None
        if method == "noise":
            perturbed = threat.noisy(batch, size, random)
        elif method == "pgd" or (training and method in ("mtl-ibp", "sabr")):
            streams = step * len(self.labels) + batch
            perturbed = threat.worst(
                batch, size, partial(worst_points, parameters, self._attack, labels, streams)
            )

        regions, watches = threat.regions(batch, size) if self._bound else None, []
        weight = settings.regularizer * (1 - strength) if training else 0
        if method == "sabr" and perturbed is not None:
            ends = small_boxes(
                *ends_of(threat.balls(batch, size), method), perturbed.astype(float), settings.box_share
            )
            regions, perturbed = _core.Regions.boxes(*ends), None
        if weight and regions:
            radius = _mean_radius(threat.balls(batch, size)) * (settings.box_share if method == "sabr" else 1)
            watches = self._regularised(labels, rows, regions, radius, weight)

        shares = (mix, (1 - mix) * bounded) if training else None
        draws = random.random(len(batch))
        found = parameters.evaluate(
            labels, as_points(rows), regions, self._bound, shares, draws, watches=watches
        )
        loss = mix * float(found.plain.sum()) + (1 - mix) * bounded * float(found.robust.sum())
        unsafe = float(np.count_nonzero(~(found.margins > 0).all(axis=1))) if self._bound else nan
        if perturbed is not None:
            share = (1 - mix) * (1 - bounded)
            worst = parameters.evaluate(
                labels, as_points(perturbed), None, "", (share, 0) if training else None
            )
            loss += share * float(worst.plain.sum())
            if not self._bound:
                unsafe = float(np.count_nonzero(~(worst.correct & found.correct)))
        return Sums(len(batch), loss, float(np.count_nonzero(~found.correct)), unsafe)

    def gradient(self) -> Floats:
        parameters = self.parameters
        gradient = parameters.gradient()
        if self.settings.l1:
            values = parameters.named(parameters.values)
            for name, part in parameters.named(gradient).items():
                if np.squeeze(part).ndim > 1:
                    part += self.settings.l1 * np.sign(values[name])
        return gradient

    def settle(self, samples: Indices) -> None:
        """Take up the present weights, with the statistics of these samples."""
        parameters, samples = self.parameters, samples[:_POPULATION]
        if parameters.normalisations:
            totals = [np.zeros_like(statistics) for statistics in parameters.statistics]
            for batch in np.array_split(samples, -(-len(samples) // _AT_ONCE)):
                parameters.changed(as_points(self.rows[batch]), parameters.normalisations)
                for total, (mean, variance) in zip(totals, parameters.statistics, strict=True):
                    total += len(batch) / len(samples) * np.stack([mean, variance + mean**2])
            for statistics, (mean, square) in zip(parameters.statistics, totals, strict=True):
                statistics[:] = mean, np.maximum(square - mean**2, 0)
        parameters.changed()

    def _regularised(
        self, labels: Indices, rows: Samples, regions: _core.Regions, radius: float, weight: float
    ) -> list[Watch]:
        """The regulariser's gradient, from a first pass. The radius counts in deviations of the data."""
        layers = dict(enumerate(self.parameters.program.layers, 1))
        sums = {k: np.zeros((len(labels), MOMENTS)) for k in layers if layers[k].activation != "identity"}
        watches = [Watch(k, moments=moments) for k, moments in sums.items()]
        method = "ibp" if self._bound == "crown-ibp" else self._bound  # which bounds the neurons alike
        self.parameters.evaluate(labels, None, regions, method, watches=watches)
        radius /= float(rows.std()) or 1
        with np.errstate(all="ignore"):  # infinite bounds stop the run by their loss
            found = {k: regulariser(sums[k].sum(0), len(labels) * len(layers[k].bias), radius) for k in sums}
        return [Watch(k, by_moments=weight / len(found) * by) for k, (_, by) in found.items() if by.any()]


def _mean_radius(balls: Ball) -> float:
    """Of the boxes around them."""
    eps = balls.eps.astype(balls.x.dtype).reshape(-1, *[1] * (balls.x.ndim - 1))
    least, most = balls.clip or (-np.inf, np.inf)
    return float(np.mean(np.minimum(eps, balls.x - least) + np.minimum(eps, most - balls.x))) / 2


def _check_statistics(parameters: Parameters) -> None:
    """Each normalisation needs a place of its own in the model for the final statistics."""
    names = {name for norm in parameters.normalisations for name in norm.names[2:] if name}
    nodes = parameters.start._model.graph.node
    count = sum(node.op_type == "BatchNormalization" for node in nodes)
    if not count:
        raise InputError("batch_norm is set, but the model has no batch normalisation to train")
    if not len(names) == sum(name in names for node in nodes for name in node.input) == 2 * count:
        raise InputError(
            "batch_norm needs each batch normalisation to have initialisers of its own, but this model "
            "shares or computes some; export it from torch with keep_initializers_as_inputs=True"
        )
