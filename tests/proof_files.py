"""Small problems with a known value, and proofs taken apart as docs/proofs.md describes them."""

import gzip
import hashlib
import json
from itertools import pairwise

import numpy as np

import outerbound as ob
from outerbound import checker

FIRST_LINE = b"outerbound proof 1\n"
DUALS = {
    "listed": "u4",
    "upper": "u2",
    "lower": "u1",
    "targets": "u4",
    "modes": "u1",
    "own": "u1",
    "depths": "u4",
    "paths": "u4",
    "counts": "u4",
    "multiplied": "u4",
    "multipliers": "f8",
    "weights": "f8",
    "slack": "u1",
}
CLIP = {"clauses": "u4", "closes": "u1", "mixes": "u4", "shares": "f8"}


class Problem:
    """Whether a network's first output can fall to a level, over a box. Its least value lies in `bracket`."""

    def __init__(self, folder, net, radius=1.0):
        self.net, self.folder = net, folder
        self.upper = np.full(net.input_size, radius)
        self.model, self.prop, self.proof = (folder / name for name in ("m.onnx", "p.vnnlib", "p.proof"))
        net.save(self.model)

    def bracket(self, tolerance):
        box = ob.Box(*(sign * self.upper.reshape(1, *self.net.input_shape) for sign in (-1, 1)))
        row = np.eye(self.net.output_size)[:1]
        found = ob.bounds(self.net, box, "complete", row, tolerance=tolerance, deployed=False, threads=1)
        return found.lower.item(), found.attained.lower.item()

    def state(self, level):
        return self.state_unsafe([(np.eye(self.net.output_size)[0], level)])

    def state_unsafe(self, unsafe):
        prop = ob.Property(-self.upper, self.upper, unsafe)
        prop.save(self.prop)
        return prop

    def verify(self, prop, **options):
        return ob.verify(self.net, prop, 60, proof=self.proof, **{"deployed": False, "threads": 1} | options)

    def objection(self):
        try:
            checker.check(self.model, self.prop, self.proof)
        except checker.Invalid as objection:
            return str(objection)
        return None

    def refit(self, level):
        """States another level, and makes the proof's header fit it."""
        self.state(level)
        proof = Proof(self.proof)
        proof.header["property"] = hashlib.sha256(self.prop.read_bytes()).hexdigest()
        numerator, denominator = (-level).as_integer_ratio()
        proof.header["cases"][0]["rows"][0]["constant"] = f"{numerator}/{denominator}"
        proof.save(self.proof)


def dense(seed, *widths):
    rng, layers = np.random.default_rng(seed), []
    for inputs, outputs in pairwise(widths):
        weight, bias = rng.normal(size=(outputs, inputs)) / inputs**0.5, rng.normal(size=outputs) / 4
        layers += [(weight.astype(np.float32), bias.astype(np.float32)), "relu"]
    return ob.Network.from_layers(layers[:-1])


class Proof:
    """`steps` are pairs of a letter and a list of parts. A part is a number or a dict of arrays."""

    def __init__(self, path):
        self._data, self._at = gzip.decompress(path.read_bytes()), 0
        assert self._take(len(FIRST_LINE)) == FIRST_LINE
        self.header, self.steps = json.loads(self._take(self._count())), []
        while self._at < len(self._data):
            kind, parts = self._take(1), []
            if kind in b"CPS":
                parts.append(self._count())
            parts += [self._arrays(DUALS) for _ in range(parts[0] if kind in b"CP" else kind in b"NR")]
            if kind in b"CS":
                parts.append(self._arrays(CLIP if kind == b"C" else {"value": "f8"}))
            self.steps.append((kind, parts))

    def _take(self, count):
        self._at += count
        return self._data[self._at - count : self._at]

    def _count(self):
        return int.from_bytes(self._take(4), "little")

    def _arrays(self, kinds):
        return {
            name: np.frombuffer(self._take(self._count() * int(kind[1])), f"<{kind}").copy()
            for name, kind in kinds.items()
        }

    def arrays(self, name, kinds=b"NPRCS"):
        parts = (part for kind, parts in self.steps if kind in kinds for part in parts)
        return [part[name] for part in parts if isinstance(part, dict) and len(part.get(name, ()))]

    def content(self):
        text = json.dumps(self.header).encode()
        pieces = [FIRST_LINE, _counted(len(text)), text]
        for kind, parts in self.steps:
            pieces.append(kind)
            for part in parts:
                arrays = part.values() if isinstance(part, dict) else ()
                pieces += [_counted(len(a)) + a.tobytes() for a in arrays] or [_counted(part)]
        return b"".join(pieces)

    def save(self, path):
        path.write_bytes(gzip.compress(self.content(), 1))


def _counted(number):
    return number.to_bytes(4, "little")
