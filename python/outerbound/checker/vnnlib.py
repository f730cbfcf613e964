"""Reads a VNN-LIB property of one network as clauses. An input is unsafe if it meets all of some clause."""

import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from math import gcd, lcm, prod
from pathlib import Path
from typing import Any

from .base import BadInput, content_of

# Input i is the variable i, output j is ~j, and the constant's coefficient stands under None.
Linear = Mapping[int | None, Fraction]
# form + constant <= 0, or < 0, as {form: (constant, strict)}. A form's coefficients are coprime integers.
Form = tuple[tuple[int, int], ...]
Clause = dict[Form, tuple[Fraction, bool]]

_MOST_BYTES = 2**28
_MOST_NESTING = 100
_MOST_CONDITIONS = 2**24
_MOST_BITS = 2**14
_TOKEN = re.compile(r";[^\r\n]*|([()]|[^\s();\[]+(?:\s*\[[^\[\]();]*\])?|\[)")
_LITERAL = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_IGNORED = ("vnnlib-version", "set-logic", "check-sat", "get-model", "exit")


def condition(linear: Linear, strict: bool = False) -> Clause:
    terms = sorted((variable, c) for variable, c in linear.items() if variable is not None and c)
    scale = Fraction(lcm(*(c.denominator for _, c in terms)), gcd(*(c.numerator for _, c in terms)) or 1)
    return {tuple((v, int(c * scale)) for v, c in terms): (linear.get(None, 0) * scale, strict)}


def implies(clause: Clause, other: Clause) -> bool:
    return all(form in clause and clause[form][0] >= end[0] for form, end in other.items())


def is_contradictory(clause: Clause) -> bool:
    """Whether the two bounds of some variable cross."""
    for form, (constant, strict) in clause.items():
        opposite = clause.get(((form[0][0], -form[0][1]),)) if len(form) == 1 else None
        if opposite and (constant + opposite[0], strict or opposite[1]) > (Fraction(0), False):
            return True
    return False


class Property:
    def __init__(self, path: Path) -> None:
        text = content_of(path, _MOST_BYTES).decode("utf-8-sig", "replace")
        self.inputs = self.outputs = self._conditions = 0
        self._scalars: dict[str, int] = {}
        self._tensors: dict[str, tuple[int, bool, list[int]]] = {}
        try:
            self.clauses = self._conjunction([part for form in _forms(text) for part in self._command(*form)])
        except (ValueError, TypeError, LookupError, ZeroDivisionError) as error:
            cause = error if isinstance(error, BadInput) else "a form has the wrong parts"
            raise BadInput(f"{path}: {cause}") from None

    def _command(self, head: str, *items: Any) -> list[list[Clause]]:
        if head == "assert":
            (formula,) = items
            return [self._clauses(formula, True)]
        if head == "declare-const" and (match := re.fullmatch(r"([XY])_(0|[1-9]\d{0,9})", items[0])):
            index = int(match[2])
            self._scalars[items[0]] = index if match[1] == "X" else ~index
            self.inputs = max(self.inputs, (index + 1) * (match[1] == "X"))
            self.outputs = max(self.outputs, (index + 1) * (match[1] == "Y"))
        elif head == "declare-network" and not self._tensors:
            for kind, name, typed in items[1:]:
                is_input, shape = {"declare-input": True, "declare-output": False}[kind], _indices(typed)
                self._tensors[name] = self.inputs if is_input else self.outputs, is_input, shape
                self.inputs += prod(shape) * is_input
                self.outputs += prod(shape) * (not is_input)
        elif head not in _IGNORED:
            raise BadInput(f"proofs cover properties of one network, and not this {str(head)[:40]!r}")
        return []

    def _clauses(self, formula: list[Any], holds: bool) -> list[Clause]:
        head, *items = formula if isinstance(formula, list) else [formula]
        if head == "not":
            (inner,) = items
            return self._clauses(inner, not holds)
        if head == "=>":
            return self._clauses(["or", *(["not", item] for item in items[:-1]), items[-1]], holds)
        if head in ("=", "==", "!="):
            return self._clauses(["and", ["<=", *items], [">=", *items]], holds == (head != "!="))
        if head in ("and", "or"):
            parts = [self._clauses(item, holds) for item in items]
            return self._conjunction(parts) if holds == (head == "and") else [c for p in parts for c in p]
        if head not in ("<", "<=", ">", ">="):
            raise BadInput(f"{str(head)[:40]!r} is not a comparison")
        small, large = map(self._term, items if (head[0] == "<") == holds else items[::-1])
        return [condition(_sum([small, _times(large, -1)]), (len(head) == 1) == holds)]

    def _conjunction(self, parts: list[list[Clause]]) -> list[Clause]:
        clauses: list[Clause] = [{}]
        for part in sorted(parts, key=len):
            added = len(clauses) * sum(len(b) + 1 for b in part)
            self._conditions += added + (len(part) - 1) * sum(map(len, clauses))
            if self._conditions > _MOST_CONDITIONS:
                raise BadInput(f"multiplied out, it is past the limit of {_MOST_CONDITIONS:,} comparisons")
            clauses = [_meet(a if len(part) == 1 else dict(a), b) for a in clauses for b in part]
        return clauses

    def _term(self, term: Any) -> Linear:
        if isinstance(term, str):
            return {None: Fraction(term)} if _LITERAL.fullmatch(term) else {self._variable(term): Fraction(1)}
        head, (first, *rest) = term[0], map(self._term, term[1:])
        if head in ("+", "-"):
            sign = 1 if head == "+" else -1
            return _sum([first, *(_times(part, sign) for part in rest)]) if rest else _times(first, sign)
        if head not in ("*", "/") or (head == "/" and not rest):
            raise BadInput(f"{str(head)[:40]!r} is not arithmetic")
        for factor in rest:
            first, factor = (factor, first) if head == "*" and _varies(factor) else (first, factor)
            if _varies(factor):
                raise BadInput("proofs cover linear comparisons only")
            first = _times(first, factor.get(None, Fraction(0)) ** (1 if head == "*" else -1))
        return first

    def _variable(self, word: str) -> int:
        if word in self._scalars:
            return self._scalars[word]
        if (name := word.partition("[")[0].strip()) not in self._tensors:
            raise BadInput(f"{word[:40]!r} is neither a number nor a declared variable")
        (first, is_input, shape), index = self._tensors[name], 0
        for position, length in zip(_indices(word), shape, strict=True):
            if not 0 <= position < length:
                raise BadInput(f"{word[:40]!r} lies outside its tensor")
            index = index * length + position
        return first + index if is_input else ~(first + index)


def _forms(text: str) -> list[Any]:
    stack: list[list[Any]] = [[]]
    for token in filter(None, _TOKEN.findall(text)):
        if token == "(":
            stack[-1].append([])
            stack.append(stack[-1][-1])
        elif token == ")":
            stack.pop()
        else:
            stack[-1].append(token)
        if not 0 < len(stack) <= _MOST_NESTING + 1:
            break
    if len(stack) != 1:
        raise BadInput(f"its parentheses are unbalanced, or nested more than {_MOST_NESTING} deep")
    return stack[0]


def _indices(word: str) -> list[int]:
    return [int(number) for number in word.partition("[")[2][:-1].split(",") if number.strip()]


def _meet(clause: Clause, other: Clause) -> Clause:
    clause.update((form, max(end, clause.get(form, end))) for form, end in other.items())
    return clause


def _varies(linear: Linear) -> bool:
    return any(variable is not None and c for variable, c in linear.items())


def _times(linear: Linear, factor: Fraction | int) -> Linear:
    return _sum([{variable: factor * c for variable, c in linear.items()}])


def _sum(parts: Iterable[Linear]) -> Linear:
    total: dict[int | None, Fraction] = {}
    for variable, c in (item for part in parts for item in part.items()):
        c = total[variable] = total[variable] + c if variable in total else c
        if max(abs(c.numerator), c.denominator).bit_length() > _MOST_BITS:
            raise BadInput(f"a number is past the limit of {_MOST_BITS:,} bits")
    return total
