"""Reads the records of a proof, and checks all that can be checked without arithmetic."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .base import BadInput, Invalid, expect
from .fixed import Array

FIRST_LINE = b"outerbound proof 1\n"
MOST_BYTES = 2**32
# Checking takes time in proportion to the unpacked size, so a small file may not unpack to a huge one.
_MOST_EXPANSION = 256
_SMALL = 2**20

LOWER_BITS, UPPER_BITS = 7, 15
ZERO, OWN, WITH_SLACK = 0, 2, 4


class Reader:
    def __init__(self, path: Path, file: io.BufferedReader) -> None:
        size = path.stat().st_size
        if size > MOST_BYTES:
            raise BadInput(f"{path} is past the limit of {MOST_BYTES // 2**30} GiB")
        if not file.peek().startswith(b"\x1f\x8b"):
            raise BadInput(f"{path} is not a proof")
        self._room = min(MOST_BYTES, _SMALL + _MOST_EXPANSION * size)
        self._file = io.BufferedReader(gzip.GzipFile(fileobj=file))
        if self._read(len(FIRST_LINE)) != FIRST_LINE:
            raise BadInput(f"{path} is not a proof, or is of a later version than 1")

    def _read(self, count: int) -> bytes:
        expect(count <= self._room, "it unpacks to more than the limit for a file of its size")
        self._room -= count
        try:
            return self._file.read(count)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise Invalid(f"it is cut off or damaged: {error}") from None

    def take(self, count: int) -> bytes:
        data = self._read(count)
        expect(len(data) == count, "it ends too early")
        return data

    def finish(self) -> None:
        """Reaching the end also checks gzip's checksum."""
        expect(not self._read(1), "something follows its last case")

    def count(self) -> int:
        return int.from_bytes(self.take(4), "little")

    def array(self, kind: str, length: Any = None, below: int | None = None) -> Array:
        count, dtype = self.count(), np.dtype(f"<{kind}")
        expect(length is None or count == length, "an array has the wrong length")
        numbers = np.frombuffer(self.take(count * dtype.itemsize), dtype)
        expect(dtype.kind != "f" or np.isfinite(numbers).all(), "a number is NaN or infinite")
        expect(below is None or not count or numbers.max() < below, "a number is out of range")
        return numbers.astype(np.int64) if kind in ("u2", "u4") else numbers


class Duals:
    """Claims about some targets. Each has a tree of splits, with a dual point for each leaf."""

    def __init__(self, reader: Reader, neurons: int, targets: int) -> None:
        self.listed = reader.array("u4", below=neurons)
        self.upper_slopes = reader.array("u2", len(self.listed), 2**UPPER_BITS + 1)
        self.lower_slopes = reader.array("u1", len(self.listed), 2**LOWER_BITS + 1)
        self.targets = reader.array("u4", below=targets)
        self.with_slack, self.modes = np.divmod(reader.array("u1", below=2 * WITH_SLACK - 1), WITH_SLACK)
        self.count, owners = len(self.modes), int((self.modes == OWN).sum())
        own = reader.array("u1", owners * len(self.listed), 2**LOWER_BITS + 1)
        self.own_slopes, self.own_row = (
            own.reshape(owners, len(self.listed)),
            np.cumsum(self.modes == OWN) - 1,
        )
        self.path_starts = self._starts(reader.array("u4"))
        self.paths = reader.array("u4", self.path_starts[-1], 2 * neurons)
        self.multiplier_starts = self._starts(reader.array("u4"))
        self.multiplied = reader.array("u4", self.multiplier_starts[-1], neurons)
        self.multipliers = reader.array("f8", len(self.multiplied))
        self.weights = reader.array("f8")
        self.has_slack = reader.array("u1", len(self.listed) * self.with_slack.any()) > 0
        expect((self.weights >= 0).all(), "a row has a negative weight")
        expect(len(set(self.listed.tolist())) == len(self.listed), "a neuron has two pairs of lines")
        ends = np.fromiter(self._ends_of_trees(), np.int64) if len(self.paths) else np.arange(self.count) + 1
        expect(len(ends) == len(self.targets) > 0, "the splits do not cover the region")
        self.leaf_starts = np.concatenate([[0], ends])
        self.leaf_targets = self.targets.repeat(np.diff(self.leaf_starts))

    def _starts(self, lengths: Array) -> Array:
        expect(len(lengths) in (0, self.count), "an array has the wrong length")
        return starts(lengths) if len(lengths) else np.zeros(self.count + 1, np.int64)

    def _ends_of_trees(self) -> Iterator[int]:
        """Two halves make their parent. A tree is whole when that leaves the root."""
        parts: list[list[int]] = []
        for leaf in range(self.count):
            path = self.paths[self.path_starts[leaf] : self.path_starts[leaf + 1]].tolist()
            while parts and path and parts[-1] == [*path[:-1], path[-1] ^ 1]:
                parts.pop()
                path.pop()
            expect(path or not parts, "the splits do not cover the region")
            parts += [path] if path else []
            if not parts:
                yield leaf + 1
        expect(not parts, "the splits do not cover the region")


def starts(lengths: Array) -> Array:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def members(firsts: Array, chosen: Array) -> tuple[Array, Array]:
    """The places of all items of the chosen lists, and for each the place of its list among those."""
    lengths = firsts[chosen + 1] - firsts[chosen]
    owners = np.arange(len(chosen)).repeat(lengths)
    return np.arange(len(owners)) + (firsts[chosen] - starts(lengths)[:-1])[owners], owners
