"""`Property`: the inputs and outputs that must not occur together."""

import gzip
import hashlib
import os
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from outerbound import _core
from outerbound.base.arguments import real_array
from outerbound.base.atomic import replacing
from outerbound.base.errors import InputError
from outerbound.base.types import Floats
from outerbound.properties.cases import split
from outerbound.properties.formula import (
    And,
    Condition,
    Formula,
    Limit,
    Number,
    Or,
    Product,
    comparison,
    conditions_of,
    join,
)
from outerbound.properties.relations import eliminate, with_implied_limits
from outerbound.properties.signature import Signature, variable_name
from outerbound.properties.writing import vnnlib_text

System = tuple[ArrayLike, ArrayLike]


class Property:
    """An unsafe set, which `verify` proves empty or finds a point of.

    An input x with `lower <= x <= upper` is unsafe when `A @ y <= b` holds for the network's flattened
    output y and at least one pair (A, b) of `unsafe`. `constraints`, a pair (G, h), keeps only the
    inputs with `G @ x <= h`. `load_property` reads a property from a VNN-LIB file.
    """

    def __init__(
        self,
        lower: ArrayLike,
        upper: ArrayLike,
        unsafe: Iterable[System],
        constraints: System | None = None,
    ) -> None:
        with _core.DefaultFloats():
            self._define(*_from_arrays(lower, upper, unsafe, constraints), None, ())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a VNN-LIB file with exactly this meaning, atomically. A name that ends in .gz is compressed.

        Its version is 2.0 if the property was read from such a file, and else 1.0.
        """
        data = self._text
        with replacing(Path(path)) as temporary:
            temporary.write_bytes(
                gzip.compress(data, mtime=0) if Path(path).suffix.lower() == ".gz" else data
            )

    @cached_property
    def _text(self) -> bytes:
        sizes = self.input_size, self.output_size
        with _core.DefaultFloats():
            return vnnlib_text(self._formula, self._products, sizes, self._signature).encode()

    def _sha256(self) -> str:
        """Of the file that it came from, or else of the one that `save` writes."""
        return self._source_sha256 or hashlib.sha256(self._text).hexdigest()

    @classmethod
    def _from_formula(
        cls,
        formula: Formula,
        input_size: int,
        output_size: int,
        signature: Signature | None,
        products: Sequence[Product],
    ) -> "Property":
        made = cls.__new__(cls)
        made._define(formula, input_size, output_size, signature, products)
        return made

    def _define(
        self,
        formula: Formula,
        input_size: int,
        output_size: int,
        signature: Signature | None,
        products: Sequence[Product],
    ) -> None:
        self.input_size, self.output_size = input_size, output_size
        self._formula, self._signature, self._products = formula, signature, products
        reduced, self._dependents = eliminate(formula)
        name = partial(variable_name, signature)
        bounded = with_implied_limits(reduced)
        self._has_implied_limits = bounded is not reduced and bounded != reduced
        self._common, self._cases = split(bounded, input_size, name)
        self._source_sha256: str | None = None

    def _conditions(self) -> Iterable[Condition]:
        """Every comparison that is not a limit of a box."""
        return conditions_of(And(tuple(part for case in (self._common, *self._cases) for part in case.rest)))

    def __repr__(self) -> str:
        return f"Property(inputs={self.input_size}, outputs={self.output_size}, boxes={len(self._cases)})"


def _from_arrays(
    lower: ArrayLike, upper: ArrayLike, unsafe: Iterable[System], constraints: System | None
) -> tuple[Formula, int, int]:
    """The formula, and the numbers of inputs and outputs."""
    ends = _finite("lower", lower), _finite("upper", upper)
    if ends[0].shape != ends[1].shape or ends[0].size == 0:
        raise InputError(
            f"lower and upper need one shape that is not empty, not {ends[0].shape} and {ends[1].shape}"
        )
    sides = np.stack([end.ravel() for end in ends], axis=1).ravel().tolist()
    parts: list[Formula] = [Limit(side, Number(v, v, v), False) for side, v in enumerate(sides)]
    inputs = range(ends[0].size)
    if constraints is not None:
        parts.append(_polytope("constraints", *_system("constraints", constraints), inputs))

    systems = [_system("each entry of unsafe", pair) for pair in unsafe] if np.iterable(unsafe) else []
    if not systems:
        raise InputError("unsafe must be a list of at least one pair (A, b)")
    outputs = range(-1, ~systems[0][0].shape[1], -1)
    parts.append(join(Or, (_polytope("unsafe", *system, outputs) for system in systems)))
    return join(And, parts), len(inputs), len(outputs)


def _finite(name: str, values: ArrayLike) -> Floats:
    return real_array(name, values).astype(np.float64)


def _system(name: str, pair: System) -> tuple[Floats, Floats]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{name} must be a pair of a matrix and its right-hand side")
    matrix, right = np.atleast_2d(_finite(name, pair[0])), _finite(name, pair[1])
    if matrix.ndim != 2 or matrix.size == 0 or right.shape not in ((), matrix.shape[:1]):
        raise InputError(
            f"{name} needs a matrix and one number per row, not the shapes {matrix.shape} and {right.shape}"
        )
    return matrix, np.broadcast_to(right, len(matrix))


def _polytope(name: str, matrix: Floats, right: Floats, variables: range) -> Formula:
    if matrix.shape[1] != len(variables):
        raise InputError(f"a matrix of {name} has {matrix.shape[1]} columns instead of {len(variables)}")
    return join(
        And,
        (
            comparison({variables[i]: Fraction(row[i]) for i in np.flatnonzero(row)}, Fraction(-end), False)
            for row, end in zip(matrix, right, strict=True)
        ),
    )
