"""The one check that a command makes of its output files, before any work."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from outerbound.base.atomic import check_writable
from outerbound.base.errors import InputError, check_choice
from outerbound.base.extras import require

_BLOCK_BYTES = 1 << 20


class Kind(NamedTuple):
    """What an option writes. `fits` says whether an existing file is one, and may thus be replaced."""

    name: str
    fits: Callable[[Path], bool]


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def text(name: str, *starts: str) -> Kind:
    """A text that begins in one of these ways, or that a crash cut off before it had."""

    def fits(path: Path) -> bool:
        found = _start(path).decode("utf-8-sig", "replace").replace("\r\n", "\n")
        return any(found.startswith(start) or start.startswith(found) for start in starts)

    return Kind(name, fits)


def arrays(name: str, *members: str) -> Kind:
    """An NPZ file that has at least these arrays."""

    def fits(path: Path) -> bool:
        try:
            with zipfile.ZipFile(path) as archive:
                return {f"{member}.npy" for member in members} <= set(archive.namelist())
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            return False

    return Kind(name, fits)


def _is_model(path: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    content = path.read_bytes() if path.stat().st_size < 2**31 else b""
    try:
        if content.startswith(b"\x1f\x8b"):
            content = zlib.decompressobj(wbits=31).decompress(content, 2**31)
        return bool(onnx.ModelProto.FromString(content).graph.node)
    except (DecodeError, zlib.error):
        return False


def _is_plot(path: Path) -> bool:
    """Matplotlib signs a PNG or an SVG at its start, and a PDF near its end."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _BLOCK_BYTES))
        return b"Matplotlib v" in _start(path) or b"/Producer (Matplotlib" in file.read()


def _is_proof(path: Path) -> bool:
    try:
        return zlib.decompressobj(wbits=31).decompress(_start(path), 99).startswith(b"outerbound proof ")
    except zlib.error:
        return False


PROOF = Kind("a proof", _is_proof)
VERDICT = text("a result of verify", "sat\n", "unsat\n", "timeout\n", "unknown\n", "error\n")
MODEL = Kind("an ONNX model", _is_model)
PLOT = Kind("a plot", _is_plot)

Outputs = Mapping[str, tuple[Path | None, Kind]]


def check_outputs(outputs: Outputs, inputs: Iterable[Path | str | None]) -> None:
    """Refuse to replace an input, another output or a file of another kind. Outputs go by their option."""
    taken = {_identity(Path(path)): "an input" for path in inputs if path}
    for option, (path, kind) in outputs.items():
        if path is None:
            continue
        if kind is PLOT:
            require("matplotlib", "plot")
            check_choice("picture type", path.suffix.lower(), (".png", ".pdf", ".svg"))
        if path.exists() and not path.is_file() and not path.is_dir():
            continue  # A device or a pipe keeps nothing that could be lost.
        if owner := taken.get(_identity(path)):
            raise InputError(f"{option} would overwrite {path}, which is {owner}")
        check_writable(path)
        if path.exists() and path.stat().st_size and not kind.fits(path):
            raise InputError(
                f"{option} would overwrite {path}, which is not {kind.name}; name another file, or delete it"
            )
        taken[_identity(path)] = f"also written by {option}"


def _identity(path: Path) -> object:
    """The same for all names of one file, links included."""
    if not path.exists():
        return os.path.realpath(path)
    status = path.stat()
    return status.st_dev, status.st_ino
