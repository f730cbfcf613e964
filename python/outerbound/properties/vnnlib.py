"""Read VNN-LIB 1.0, 2.0 and 2.1."""

import gzip
import hashlib
import os
import re
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

from outerbound import _core
from outerbound.base.errors import InputError
from outerbound.data.arrays import reading
from outerbound.properties import arithmetic
from outerbound.properties.formula import And, Formula, Limit, Linear, Number, Or, join, negation
from outerbound.properties.property import Property
from outerbound.properties.signature import Declaration, DeclaredNetwork
from outerbound.properties.syntax import quoted, reduce_forms
from outerbound.properties.variables import Scalars, Tensors, declaration

MAX_BYTES = 256 * 2**20

# Large files repeat themselves, so remembering recent words and comparisons saves time and memory.
_REMEMBERED = 2**16


def load_property(path: str | os.PathLike[str]) -> Property:
    """Read a VNN-LIB file, which may be compressed with gzip."""
    with reading(Path(path)):
        content = _read(Path(path))
        prop = parse_property(content.decode("utf-8-sig", errors="replace"))
    prop._source_sha256 = hashlib.sha256(content).hexdigest()
    return prop


def parse_property(text: str) -> Property:
    reader = _Reader()
    with _core.DefaultFloats():
        reduce_forms(text, reader.meanings())
        variables = reader.variables
        formula, products = join(And, reader.asserted), list(reader.products.variables)
        return Property._from_formula(formula, *variables.sizes(), variables.signature, products)


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        unpacked = gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
        content = unpacked.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"a property may have at most {MAX_BYTES // 2**20} MiB")
    return content


class _Tensor(NamedTuple):
    kind: str
    declaration: Declaration


class _Relation(NamedTuple):
    kind: str
    network: str


class _Reader:
    def __init__(self) -> None:
        self.variables: Scalars | Tensors = Scalars()
        self.asserted: list[Formula] = []
        self.products = arithmetic.Products()
        self.closed = False
        self.word = lru_cache(_REMEMBERED)(self._word)
        self.order_words = lru_cache(_REMEMBERED)(self._order_words)

    def meanings(self) -> dict[str, Callable[..., Any]]:
        return {
            "vnnlib-version": self.set_version,
            "declare-const": self.declare_constant,
            "declare-network": self.declare_network,
            "assert": self.add_assertion,
            "check-sat": self.close,
            **dict.fromkeys(["set-logic", "get-model", "exit"], lambda *items: None),
            **{f"declare-{kind}": partial(_tensor, kind) for kind in ("input", "hidden", "output")},
            **{kind: partial(_relation, kind) for kind in ("equal-to", "isomorphic-to")},
            "not": _negate,
            "=>": _imply,
            "and": partial(_connect, And),
            "or": partial(_connect, Or),
            **{sign: partial(self.order, sign) for sign in ("<", "<=", ">", ">=")},
            "=": self.equal,
            "==": self.equal,
            "!=": lambda *items: Or((self.order("<", *items), self.order(">", *items))),
            "+": partial(self.calculate, arithmetic.add),
            "-": partial(self.calculate, arithmetic.subtract),
            "*": partial(self.calculate, self.products.multiply),
            "/": partial(self.calculate, arithmetic.divide),
        }

    def set_version(self, *items: object) -> None:
        if self.asserted or not isinstance(self.variables, Scalars) or self.variables.declared:
            raise InputError("vnnlib-version must come first")
        if items not in (("<2.0>",), ("<2.1>",)):
            raise InputError("the only supported vnnlib-versions are <2.0> and <2.1>; a 1.0 file states none")
        self.variables = Tensors()

    def declare_constant(self, *items: object) -> None:
        if not isinstance(self.variables, Scalars):
            raise InputError("declare-const is not part of VNN-LIB 2.0")
        match items:
            case (str(name), str(sort)):
                self.variables.declare(name, sort)
            case _:
                raise InputError("declare-const takes a name and a sort")

    def declare_network(self, *items: Any) -> None:
        if not isinstance(self.variables, Tensors):
            raise InputError("declare-network needs (vnnlib-version <2.0>) before it")
        relations = [item for item in items if isinstance(item, _Relation)]
        tensors = [item for item in items if isinstance(item, _Tensor)]
        if (
            len(relations) > 1
            or len(items) != 1 + len(relations) + len(tensors)
            or not isinstance(items[0], str)
        ):
            raise InputError(
                "declare-network takes a name, at most one equal-to or isomorphic-to, and tensors"
            )
        inputs, hidden, outputs = (
            tuple(tensor.declaration for tensor in tensors if tensor.kind == kind)
            for kind in ("input", "hidden", "output")
        )
        self.variables.declare(DeclaredNetwork(items[0], inputs, hidden, outputs, *relations))

    def add_assertion(self, *items: object) -> None:
        if self.closed:
            raise InputError("an assert follows check-sat, but a file holds one query")
        if len(items) != 1:
            raise InputError("assert takes one formula; check the parentheses")
        self.asserted.append(_formula(items[0]))

    def close(self, *items: object) -> None:
        if items:
            raise InputError("check-sat takes nothing; check the parentheses")
        self.closed = True

    def equal(self, *items: object) -> Formula:
        return And((self.order("<=", *items), self.order(">=", *items)))

    def order(self, sign: str, *items: object) -> Formula:
        if len(items) != 2:
            raise InputError("a comparison takes two terms; check the parentheses")
        left, right = items
        if isinstance(left, str) and isinstance(right, str):
            return self.order_words(sign, left, right)
        return self.order_terms(sign, left, right)

    def _order_words(self, sign: str, left: str, right: str) -> Formula:
        """Most comparisons bound one input by a literal, which needs no arithmetic."""
        variable, number = self.word(left), self.word(right)
        if isinstance(variable, int) and variable >= 0 and isinstance(number, Number):
            return Limit(2 * variable + (sign[0] == "<"), number, len(sign) == 1)
        return self.order_terms(sign, left, right)

    def order_terms(self, sign: str, left: object, right: object) -> Formula:
        small, large = (left, right) if sign[0] == "<" else (right, left)
        return arithmetic.at_most_zero(
            arithmetic.subtract(self.term(small), self.term(large)), len(sign) == 1
        )

    def calculate(self, operation: Callable[..., Linear], *items: object) -> Linear:
        if not items:
            raise InputError("an arithmetic operator needs at least one term")
        return operation(*map(self.term, items))

    def term(self, item: object) -> Linear:
        if isinstance(item, dict):
            return item
        if not isinstance(item, str):
            raise InputError("expected a number, a variable or arithmetic; check the parentheses")
        value = self.word(item)
        return {value: Fraction(1)} if isinstance(value, int) else {None: Fraction(value.exact)}

    def _word(self, word: str) -> int | Number:
        variable = self.variables.variable(word)
        if variable is not None:
            return variable
        number = arithmetic.literal(word)
        if number is None:
            raise InputError(f"{quoted(word)} is neither a number nor a declared variable")
        return number


def _tensor(kind: str, *items: object) -> _Tensor:
    match items:
        case (str(name), str(typed_shape)) if kind != "hidden":
            return _Tensor(kind, declaration(name, typed_shape))
        case (str(name), str(typed_shape), str(node)) if kind == "hidden" and node[0] == node[-1] == '"':
            return _Tensor(kind, declaration(name, typed_shape, re.sub(r'\\(["\\])', r"\1", node[1:-1])))
    raise InputError(
        "a tensor is declared by a name, a type and a shape, and a hidden one also by its ONNX name in "
        "quotes; nothing else is supported"
    )


def _relation(kind: str, *items: object) -> _Relation:
    match items:
        case (str(network),):
            return _Relation(kind, network)
    raise InputError(f"{kind} takes the name of a network")


def _negate(*items: object) -> Formula:
    if len(items) != 1:
        raise InputError("not takes one formula; check the parentheses")
    return negation(_formula(items[0]))


def _imply(*items: object) -> Formula:
    if len(items) < 2:
        raise InputError("=> takes at least two formulas; check the parentheses")
    return join(Or, [*map(_negate, items[:-1]), _formula(items[-1])])


def _connect(kind: type[And] | type[Or], *items: Any) -> Formula:
    if not items:
        raise InputError(f"{kind.__name__.lower()} needs at least one formula")
    return join(kind, items if set(map(type, items)) <= set(get_args(Formula)) else map(_formula, items))


def _formula(item: object) -> Formula:
    if not isinstance(item, Formula):
        found = f", not {quoted(item)}" if isinstance(item, str) else "; check the parentheses"
        raise InputError(f"expected a comparison, an and or an or{found}")
    return item
