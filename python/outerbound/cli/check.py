"""`outerbound check`."""

import contextlib
import json
from pathlib import Path

import click

from outerbound import checker
from outerbound.base.errors import Error, InputError
from outerbound.base.text import printable
from outerbound.checker.records import Reader
from outerbound.data.paths import or_compressed
from outerbound.properties.vnnlib import load_property

_MEANING = (
    "the property holds of the model's real-number function; a proof does not cover a runtime's rounding"
)


@click.command(short_help="Check a proof in exact arithmetic.")
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("prop", metavar="PROPERTY", type=click.Path(path_type=Path))
@click.argument("proof", type=click.Path(path_type=Path))
def check(model: Path, prop: Path, proof: Path) -> None:
    """Check that PROOF shows a VNN-LIB PROPERTY of an ONNX MODEL, over the real numbers.

    It prints valid, with the status 0, or invalid and why, with the status 1.
    """
    model, prop = or_compressed(model), or_compressed(prop)
    try:
        checker.check(model, prop, proof)
    except checker.BadInput as error:
        raise InputError(str(error)) from None
    except checker.Invalid as objection:
        click.echo(printable(f"invalid: {objection}{_mismatch(model, prop, proof)}"))
        click.get_current_context().exit(1)
    click.echo("valid")
    click.echo(_MEANING, err=True)


def _mismatch(model: Path, prop: Path, proof: Path) -> str:
    """The hashes in a proof decide nothing, but they may explain a failure."""
    from outerbound.models.network import load
    from outerbound.queries.verification.proofs import model_sha256

    unreadable = (Error, checker.Invalid, ValueError, TypeError, LookupError, RecursionError)
    with contextlib.suppress(*unreadable), proof.open("rb") as file:
        reader = Reader(proof, file)
        stated = json.loads(reader.take(reader.count()))
        own = {"model": model_sha256(load(model)), "property": load_property(prop)._sha256()}
        return "".join(f"; it was written for another {kind}" for kind in own if stated[kind] != own[kind])
    return ""
