"""A folder with a model, and a property and a proof for each sample that a run has certified."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from outerbound.base.arguments import thread_count
from outerbound.base.errors import InputError
from outerbound.base.progress import progress
from outerbound.base.regions import as_box
from outerbound.batch.certification import SECOND_CHANCE, Row, Settings
from outerbound.data.collection import Data
from outerbound.models.loading import AnyNetwork
from outerbound.models.network import Network, load
from outerbound.models.samples import own_labels
from outerbound.properties.property import Property
from outerbound.queries.model import class_indices, fitted
from outerbound.queries.verification.proofs import Prover
from outerbound.queries.verify import decide

_LEAST_SECONDS = 60.0


class ProofFolder:
    def __init__(self, folder: Path, model: AnyNetwork, data: Data, settings: Settings) -> None:
        is_box = settings.norm == math.inf and not settings.distortion
        if not isinstance(model, Network) or not is_box or data.pixels:
            raise InputError("--proofs needs an ONNX classifier with one label, and a box or the norm inf")
        self._folder, self._model, self._data, self._settings = folder, model, data, settings
        self._net = model._classifier().logits()
        self._prover = Prover(self._net)
        self._rows: list[tuple[int, float]] = []
        saved = folder / "model.onnx"
        if folder.exists() and not folder.is_dir():
            raise InputError(f"--proofs needs a folder, but {folder} is a file")
        if saved.exists() and load(saved)._model != self._net._model:
            raise InputError(f"--proofs would overwrite {saved}, which is another model; name another folder")
        if not saved.exists():
            folder.mkdir(exist_ok=True)
            self._net.save(saved)

    def add(self, rows: Iterable[Row]) -> None:
        self._rows += ((row.sample, row.eps) for row in rows if row.status == "certified")

    def write(self, threads: int | None) -> list[str]:
        """Returns the names of those that got no proof. What an earlier run wrote is not done again."""
        missed = []
        with progress("proving", len(self._rows)) as advance:
            for sample, eps in self._rows:
                name = f"{sample}_{eps!r}" if len(self._settings.eps) > 1 else str(sample)
                missed += [] if self._prove(name, self._property(sample, eps), threads) else [name]
                advance(1)
        return missed

    def _property(self, sample: int, eps: float) -> Property:
        """Some other class scores at least as high as the label."""
        data = self._data[np.array([sample])]
        box = as_box(fitted(self._model, self._settings.around(data.samples(), eps)))
        (label,) = class_indices(self._model, own_labels(self._model, data.labels()), 1)
        scores = np.eye(self._net.output_size)
        unsafe = [(scores[label] - rival, 0) for rival in np.delete(scores, label, axis=0)]
        return Property(self._net._flatten(box.lower), self._net._flatten(box.upper), unsafe)

    def _prove(self, name: str, prop: Property, threads: int | None) -> bool:
        stated, proof = (self._folder / f"{name}.{kind}" for kind in ("vnnlib", "proof"))
        if stated.exists() and stated.read_bytes() != prop._text:
            raise InputError(f"--proofs would overwrite {stated}, another property; name another folder")
        if proof.exists() and not stated.exists():
            raise InputError(f"--proofs would overwrite {proof}, which has no property; name another folder")
        if proof.exists():
            return True
        seconds = max(SECOND_CHANCE * (self._settings.timeout or 0), _LEAST_SECONDS)
        verdict, cases = decide(self._net, prop, seconds, False, threads, None, self._prover)
        if verdict.status == "unsat":
            prop.save(stated)  # First, so that a killed run leaves no proof without its property.
            self._prover.write(proof, prop, cases, thread_count(threads))
        return verdict.status == "unsat"
