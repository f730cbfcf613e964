"""The steps of one training run."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from math import nan
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from outerbound import _core
from outerbound.base.errors import Error, InputError
from outerbound.base.types import Floats, Indices
from outerbound.models.network import Network
from outerbound.training import state as checkpoints
from outerbound.training.objective import Objective, Sums
from outerbound.training.parameters import Parameters
from outerbound.training.settings import BOUNDS, LONGEST_GRADIENT, Settings
from outerbound.training.state import Checkpoint
from outerbound.training.threats import Threat

CHECKPOINT_SECONDS = 30
_VALIDATION_BATCH = 1024
_SPLIT, _ORDER = 1, 2  # streams of random numbers, of which the second is one per epoch; 0 is the objective's


class Epoch(NamedTuple):
    """Means over an epoch's batches, and then over the validation split at its end.

    The robust error is the share not certified, or for pgd and noise the share broken: in training at
    `strength` times the training radius, in validation at `eps`. What was not measured is NaN.
    """

    epoch: int
    seconds: float
    strength: float
    learning_rate: float
    loss: float
    error: float
    robust_error: float
    validation_error: float = nan
    validation_robust_error: float = nan


@dataclass(frozen=True, repr=False)
class Progress:
    """`step` of `steps` are done. `current` is the epoch under way, or the one that has just ended."""

    step: int
    steps: int
    current: Epoch
    history: tuple[Epoch, ...]

    def __repr__(self) -> str:
        return f"Progress(step={self.step}, steps={self.steps}, current={self.current})"


class Diverged(Error, ArithmeticError):
    """The loss or its gradient is no longer finite."""


class Run:
    def __init__(
        self, net: Network, threat: Threat, labels: Indices, settings: Settings, threads: int
    ) -> None:
        self.threat, self.labels, self.settings, self.threads = threat, labels, settings, threads
        # Backward sweeps would lose more to one more layer than its folding costs.
        input_apart = BOUNDS.get(settings.method, "ibp") == "ibp"
        self.parameters = Parameters(net, threads, normalises=settings.batch_norm, input_apart=input_apart)
        self.objective = Objective(self.parameters, threat, labels, settings, threads)
        values = self.parameters.values
        if not values.size:
            raise InputError("the model has nothing to train: its weights are not ONNX initialisers")
        held_out = int(np.ceil(settings.validation * len(labels) - 1e-9))
        if held_out == len(labels):
            raise InputError(
                f"validation={settings.validation:g} leaves none of {len(labels)} samples to train on"
            )
        self.held_out, self.training = np.split(self._random(_SPLIT).permutation(len(labels)), [held_out])
        self.batches = -(-len(self.training) // settings.batch_size)
        if settings.batch_norm and len(self.training) < 2 * self.batches:
            raise InputError("batch normalisation needs at least two samples in each batch")
        self.steps = self.batches * settings.epochs
        self.averaged_steps = int(np.ceil(settings.average * self.steps - 1e-9))
        self.history: tuple[Epoch, ...] = ()
        moments = np.zeros((2 if settings.optimizer == "adam" else 1, len(values)))
        history = np.zeros((settings.epochs, len(Epoch._fields)))
        average = np.zeros(len(values) if self.averaged_steps else 0)
        self.state = checkpoints.State(values, moments, np.zeros(len(Sums._fields)), history, average)

    def finish(self, checkpoint: Checkpoint | None, report: Callable[[Progress], object] | None) -> Network:
        """Take the steps that remain. A checkpoint is written only for weights whose loss was finite."""
        state, size = self.state, self.settings.batch_size
        identity = self._resume(checkpoint.path) if checkpoint else {}
        if report and state.step == self.steps:
            report(Progress(state.step, self.steps, self.history[-1], self.history))
        began, saved, batches = monotonic() - state.seconds, monotonic(), None
        while state.step < self.steps:
            epoch, place = divmod(state.step, self.batches)
            if batches is None or place == 0:
                batches = self._batches(epoch)
            sums = self.objective.measure(batches[place], state.step, self._strength(), training=True)
            if not np.isfinite(sums.loss):
                raise self._diverged(checkpoint)
            if checkpoint and (place == 0 or monotonic() - saved >= CHECKPOINT_SECONDS):
                checkpoints.save(checkpoint, identity, state)
                saved = monotonic()
            if not self._update(self.objective.gradient()):
                raise self._diverged(checkpoint)
            current = self._record(sums, began)
            if report:
                report(Progress(state.step, self.steps, current, self.history))
        self.objective.settle(self.training)
        if not np.isfinite(self._test(self.training[:size]).loss):
            raise self._diverged(checkpoint)
        if checkpoint:
            checkpoints.save(checkpoint, identity, state)
        return self.parameters.network()

    def _batches(self, epoch: int) -> list[Indices]:
        order, size = self._random(_ORDER + epoch).permutation(self.training), self.settings.batch_size
        # A last batch of very few samples would have useless statistics.
        return np.array_split(
            order, self.batches if self.settings.batch_norm else range(size, len(order), size)
        )

    def _update(self, gradient: Floats) -> bool:
        state = self.state
        update = (self._rate(), self.settings.weight_decay, LONGEST_GRADIENT, state.step, self.threads)
        finite = _core.update(state.values, gradient, state.moments, *update)
        if (count := state.step + 1 + self.averaged_steps - self.steps) > 0:
            state.average += (state.values - state.average) / count
            if count == self.averaged_steps:
                state.values[:] = state.average
        return finite

    def _record(self, sums: Sums, began: float) -> Epoch:
        """Count the step as done, and close the epoch if it was the last of one."""
        state = self.state
        epoch, place = divmod(state.step, self.batches)
        is_last = place + 1 == self.batches
        state.sums += sums
        means = (state.sums[1:] / state.sums[0]).tolist() + (self._validate() if is_last else [])
        state.seconds = monotonic() - began
        current = Epoch(epoch + 1, state.seconds, self._strength(), self._rate(), *means)
        state.step += 1
        if is_last:
            state.history[epoch], state.sums[:], self.history = current, 0, (*self.history, current)
        return current

    def _resume(self, checkpoint: Path) -> dict[str, Any]:
        start = self.parameters.start.to_onnx().SerializeToString(deterministic=True)
        given = {"data": self.objective.rows, "labels": self.labels, "network": start}
        identity = checkpoints.described(asdict(self.settings) | self.threat.identity() | given)
        if checkpoint.exists():
            checkpoints.restore(checkpoint, identity, self.state)
            if not 0 <= self.state.step <= self.steps:
                raise InputError(f"{checkpoint} is damaged: it is at step {self.state.step} of {self.steps}")
            rows = self.state.history[: self.state.step // self.batches].tolist()
            self.history = tuple(Epoch(int(row[0]), *row[1:]) for row in rows)
        return identity

    def _random(self, *stream: int) -> "np.random.Generator":
        return np.random.default_rng([self.settings.seed, *stream])

    def _strength(self) -> float:
        return self.settings.strength((self.state.step + 1) / self.steps)

    def _rate(self) -> float:
        return self.settings.rate(self.state.step / self.steps)

    def _test(self, batch: Indices) -> Sums:
        return self.objective.measure(batch, self.state.step, self._strength(), training=False)

    def _validate(self) -> list[float]:
        if not self.held_out.size:
            return []
        self.objective.settle(self.training)
        batches = np.array_split(self.held_out, -(-len(self.held_out) // _VALIDATION_BATCH))
        sums = np.sum([self._test(batch) for batch in batches], axis=0)
        return [float(errors / sums[0]) for errors in sums[2:]]

    def _diverged(self, checkpoint: Checkpoint | None) -> Diverged:
        kept = (
            f" The last good checkpoint is still in {checkpoint.path}."
            if checkpoint and checkpoint.path.exists()
            else ""
        )
        return Diverged(
            f"the loss or its gradient became NaN or infinite at step {min(self.state.step + 1, self.steps)} "
            f"of {self.steps}. Lower the learning rate (now {self.settings.learning_rate:g}), lengthen the "
            f"radius ramp, or scale the data to about [0, 1].{kept}"
        )
