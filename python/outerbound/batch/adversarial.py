"""The counterexamples behind a run's broken samples. They may be many, so they wait in a file."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from outerbound.base.types import Array
from outerbound.batch.certification import SECOND_CHANCE, Row, Settings, certify_samples
from outerbound.batch.work import piece_size
from outerbound.data.arrays import spool
from outerbound.data.collection import Data
from outerbound.models.loading import AnyNetwork


class Counterexamples:
    def __init__(self, model: AnyNetwork, data: Data, settings: Settings, threads: int | None) -> None:
        self._model, self._data, self._settings, self._threads = model, data, settings, threads
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets: dict[Row, int] = {}
        self._latent_shape: tuple[int, ...] | None = None
        self.rows: list[Row] = []

    def add(self, rows: Iterable[Row]) -> None:
        self.rows += (self._keep(row, row) for row in rows if row.status == "broken")

    def arrays(self, rows: Sequence[Row]) -> dict[str, Array]:
        """The inputs x, with their y, index and eps and a distortion's latents, by radius and then index.

        Those of rows from an earlier run are found again, and left out if that fails.
        """
        found: list[Row] = []
        for eps in self._settings.eps:
            at_radius = [row for row in rows if row.eps == eps]
            self._find_again([row for row in at_radius if row not in self._offsets], eps)
            found += (row for row in at_radius if row in self._offsets)
        shape, latent = self._data.x.shape[1:], self._latent_shape
        return {
            "x": self._stored(found, 0, shape),
            **({} if latent is None else {"latents": self._stored(found, prod(shape), latent)}),
            "y": np.array([row.label for row in found], np.int64),
            "index": np.array([row.sample for row in found], np.int64),
            "eps": np.array([row.eps for row in found], np.float64),
        }

    def close(self) -> None:
        self._file.close()

    def _keep(self, row: Row, found: Row) -> Row:
        row = row._replace(counterexample=None, latent=None)
        if found.counterexample is not None:
            self._offsets[row] = self._file.seek(0, 2)
            self._file.write(found.counterexample.astype(np.float64).tobytes())
        if found.latent is not None:
            self._latent_shape = found.latent.shape
            self._file.write(found.latent.tobytes())
        return row

    def _stored(self, rows: Sequence[Row], skipped: int, shape: tuple[int, ...]) -> Array:
        def read(row: Row) -> bytes:
            self._file.seek(self._offsets[row] + 8 * skipped)
            return self._file.read(8 * prod(shape))

        return spool(map(read, rows), np.float64, shape)

    def _find_again(self, rows: Sequence[Row], eps: float) -> None:
        timeout = self._settings.timeout and SECOND_CHANCE * self._settings.timeout
        settings = replace(self._settings, eps=(eps,), timeout=timeout)
        step = piece_size(self._data.x.shape[1:])
        for start in range(0, len(rows), step):
            piece = rows[start : start + step]
            indices = np.array([row.sample for row in piece])
            again = certify_samples(self._model, settings, True, indices, self._data[indices], self._threads)
            for row, new in zip(piece, again, strict=True):
                self._keep(row, new)
