from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]
_Samples: TypeAlias = NDArray[np.floating[Any]]
_Indices: TypeAlias = NDArray[np.int64]
_Pair: TypeAlias = tuple[int, int]

LADDER: list[str]

def default_threads() -> int: ...
def instruction_set() -> str: ...
def instruction_sets() -> list[str]: ...
def use_instruction_set(name: str, /) -> None: ...

class DefaultFloats:
    def __enter__(self) -> None: ...
    def __exit__(self, *error: object) -> None: ...

class Graph:
    @property
    def input_size(self) -> int: ...
    @property
    def output_size(self) -> int: ...
    @property
    def layer_sizes(self) -> list[int]: ...

class GraphBuilder:
    def add_dense(self, source: int, weight: _Floats, /) -> None: ...
    def add_conv(
        self,
        source: int,
        weight: _Floats,
        input_hw: _Pair,
        output_hw: _Pair,
        strides: _Pair,
        pads: _Pair,
        dilations: _Pair,
        groups: int,
        channels_last: bool,
        /,
    ) -> None: ...
    def add_sparse(
        self, source: int, inputs: int, starts: _Indices, columns: _Indices, weight: _Floats, /
    ) -> None: ...
    def add_layer(self, bias: _Floats, activation: str, parameters: _Floats, /) -> None: ...
    def set_noise(
        self,
        relative: float,
        floor: float,
        limit: float,
        absolute: _Floats,
        of_sum: float,
        per_addend: float,
        /,
    ) -> None: ...
    def multiply_terms(self) -> None: ...
    def set_promise(self, lower: float, upper: float) -> None: ...
    def set_maximum(self, source: int, first: _Indices, second: _Indices, /) -> None: ...
    def build(self, input_size: int, /) -> Graph: ...

class Regions:
    @staticmethod
    def boxes(lower: _Samples, upper: _Samples, /) -> Regions: ...
    @staticmethod
    def balls(
        centres: _Samples, radii: _Floats, norm: float, clip: tuple[_Floats, _Floats] | None, /
    ) -> Regions: ...

class JobOptions:
    def __init__(
        self,
        method: str,
        steps: int,
        in_double: bool,
        rigorous: bool,
        threads: int,
        seconds_per_sample: float,
        solver: Callable[..., object] | None,
        memory: float,
        effort: float,
        /,
    ) -> None: ...

def forward(graph: Graph, x: _Samples, threads: int, /) -> _Floats: ...
def bounds(
    graph: Graph, regions: Regions, options: JobOptions, spec: _Floats | None, with_planes: bool, /
) -> tuple[_Floats, _Floats, _Floats, _Floats, NDArray[np.bool_]]: ...
def neuron_bounds(graph: Graph, regions: Regions, options: JobOptions, /) -> _Floats: ...
def certify(
    graph: Graph,
    regions: Regions,
    options: JobOptions,
    labels: _Indices,
    /,
    rungs: int = ...,
    progress: Callable[[float], object] | None = None,
) -> tuple[
    _Floats, _Floats, NDArray[np.bool_], NDArray[np.int8], _Floats, NDArray[np.bool_], NDArray[np.bool_]
]: ...
def worst_cross_entropy(margins: _Floats, /) -> float: ...

class AttackOptions:
    rate: float
    chords: bool
    def __init__(
        self,
        steps: int,
        restarts: int,
        random_start: bool,
        stop_at_goal: bool,
        guided: bool,
        seed: int,
        threads: int,
        seconds: float = ...,
        bytes: float = ...,
    ) -> None: ...

def misclassify(
    graph: Graph,
    regions: Regions,
    options: AttackOptions,
    indices: _Indices,
    latent_map: Callable[..., object] | None,
    classes: _Indices,
    loss: int,
    targeted: bool,
    training: BatchLoss | None = None,
    /,
) -> tuple[_Floats, _Floats]: ...
def deviate(
    graph: Graph,
    regions: Regions,
    options: AttackOptions,
    indices: _Indices,
    references: _Floats,
    norm: float,
    /,
) -> tuple[_Floats, _Floats]: ...
def settle(region: Regions, point: _Floats, /) -> _Floats: ...
def search(
    graph: Graph,
    region: Regions,
    rows: _Floats,
    clauses: list[list[int]],
    accept: Callable[[_Floats], bool],
    solver: Callable[..., object] | None,
    seconds: float,
    threads: int,
    memory: float,
    tolerance: float | None,
    persist: bool,
    expects_proof: bool,
    names: list[list[int]],
    proof_bytes: float,
    drop_branches: bool,
    /,
) -> tuple[str, _Floats, float, int, bytes]: ...

class Snapshot: ...

class Bounder:
    def __init__(self, graph: Graph, method: str, in_double: bool, threads: int, /) -> None: ...
    def set_region(self, region: Regions, /) -> None: ...
    def tighten(self, layer: int, lower: _Floats, upper: _Floats, /) -> None: ...
    def bound(
        self, rows: _Floats, refresh: bool, with_planes: bool, /
    ) -> tuple[_Floats, _Floats, _Floats]: ...
    def read(self, layer: int, /) -> tuple[_Floats, _Floats]: ...
    def snapshot(self) -> Snapshot: ...
    def restore(self, snapshot: Snapshot, /) -> None: ...

def capsule(graph: Graph, /) -> object: ...
def enclose_warp(images: _Samples, cells: _Floats, /) -> _Floats: ...
def certify_warp(
    graph: Graph,
    options: JobOptions,
    images: _Samples,
    channels_last: bool,
    cells: _Floats,
    free: list[int],
    labels: _Indices,
    most_cells: float,
    accept: Callable[[int, _Floats], bool],
    /,
) -> tuple[_Floats, _Floats, NDArray[np.bool_]]: ...

class BatchLoss:
    def __init__(
        self, graph: Graph, places: _Indices, size: int, normalisations: list[Any], threads: int, /
    ) -> None: ...
    def set_parameters(self, parameters: _Floats, points: Regions | None, following: list[int]) -> None: ...
    def evaluate(
        self,
        labels: _Indices,
        points: Regions | None,
        regions: Regions | None,
        method: str,
        shares: tuple[float, float] | None,
        draws: _Floats | None,
        by_margins: _Floats | None,
        watches: list[Any],
        by_boxes: _Floats | None,
    ) -> tuple[_Floats, NDArray[np.bool_], _Floats, _Floats]: ...
    def take_gradient(self, parameters: _Floats, gradient: _Floats, by_points: _Floats | None) -> None: ...

class DoubleBatchLoss(BatchLoss): ...

def update(
    parameters: _Floats,
    gradient: _Floats,
    moments: _Floats,
    rate: float,
    weight_decay: float,
    longest_gradient: float,
    steps_taken: int,
    threads: int = 1,
) -> bool: ...
def jacobian_magnitudes(
    graph: Graph, limits: list[tuple[float, float]], regions: Regions, rows: _Floats, threads: int, /
) -> _Floats: ...
def least_slopes(
    graph: Graph,
    limits: list[tuple[float, float]],
    regions: Regions,
    row: _Floats,
    input: int,
    threads: int,
    /,
) -> tuple[_Floats, _Floats]: ...
