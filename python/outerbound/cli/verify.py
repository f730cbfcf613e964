"""`outerbound verify`, in the form of the competition and in that of the VNN-LIB 2.0 standard."""

import contextlib
import gc
import json
import math
import os
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from outerbound.base.arguments import thread_count
from outerbound.base.atomic import replacing
from outerbound.base.errors import InputError
from outerbound.base.text import printable
from outerbound.base.version import VERSION
from outerbound.batch.record import InputFile, describe_files, question, with_weights
from outerbound.cli import options
from outerbound.cli.outputs import PROOF, VERDICT, check_outputs
from outerbound.data.paths import named_models, or_compressed
from outerbound.models.network import load
from outerbound.properties.vnnlib import load_property
from outerbound.queries.verification.verdict import Verdict, witness_text
from outerbound.queries.verify import REAL_ONLY, decide, prover_of

# How long after the limit the watchdog ends a process that is stuck in a step that cannot be cut short.
GRACE = 0.4


class Report:
    """Gives the one answer of a run, whether the run or its watchdog has it first.

    With a `record` of what is known so far, it prints that as JSON.
    """

    def __init__(self, out: Path | None, standard: bool, record: dict[str, Any] | None) -> None:
        self.record = record
        self.out = out
        self.standard = standard
        self._unanswered = threading.Lock()
        self._claimed = threading.Event()

    def start(self, seconds: float | None) -> None:
        # Whatever stops the process from here on, the file holds a valid answer and not an old one.
        if self.out and (self.out.is_file() or not self.out.exists()):
            _write(self.out, "unknown\n")
        if seconds is not None:
            threading.Thread(target=self._watch, args=(seconds + GRACE,), daemon=True).start()

    def claim(self) -> None:
        """Disarm the watchdog. If that is already answering, wait here until it ends the process."""
        if not self._claimed.is_set():
            self._unanswered.acquire()
            self._claimed.set()

    def answer(self, status: str, witness: str = "", reason: str = "") -> None:
        if self.out:
            _write(self.out, f"{status}\n{witness}")
        if self.record is not None:
            click.echo(json.dumps({"status": status, "reason": reason, **self.record}))
            return
        word = "timed-out" if self.standard and status == "timeout" else status
        click.echo(f"{word}\n{witness if self.standard or not self.out else ''}", nl=False)
        if reason:
            click.echo(printable(reason), err=True)

    def _watch(self, seconds: float) -> None:
        self._claimed.wait(min(seconds, threading.TIMEOUT_MAX))
        if self._unanswered.acquire(blocking=False):
            try:
                self.answer("timeout", reason="time ran out in a step that cannot be interrupted")
            finally:
                os._exit(0)


def _write(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text)


def _write_error(out: Path | None, inputs: Iterable[Path]) -> None:
    if out:
        with contextlib.suppress(InputError, OSError):  # The first failure is the one to report.
            check_outputs({"--out": (out, VERDICT)}, inputs)
            _write(out, "error\n")


class Verify(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.UsageError:
            # A bad command line must not leave an old answer behind either, so look for --out in it.
            lenient = click.Context(self, resilient_parsing=True, ignore_unknown_options=True)
            super().parse_args(lenient, args)
            _write_error(lenient.params.get("out"), map(Path, lenient.params.get("files") or ()))
            raise


@click.command(cls=Verify)
@click.argument("files", nargs=-1, type=click.Path(), metavar="MODEL PROPERTY")
@click.option("--timeout", type=options.POSITIVE, metavar="S", help="Seconds for the whole process.")
@click.option("--out", type=options.OUTPUT_FILE, help="Write the competition's result file.")
@click.option(
    "--network",
    "networks",
    multiple=True,
    metavar="NAME=MODEL",
    help="A network of a VNN-LIB 2 query, in place of MODEL. Repeat it for each.",
)
@click.option("--proof", type=options.OUTPUT_FILE, help="After unsat, write a proof for `outerbound check`.")
@options.deployed
@options.threads
@options.as_json
def verify(
    files: tuple[str, ...],
    timeout: float | None,
    out: Path | None,
    networks: tuple[str, ...],
    proof: Path | None,
    deployed: bool,
    threads: int | None,
    as_json: bool,
) -> None:
    """Decide a VNN-LIB property of an ONNX model.

    The answer is unsat (the property holds), sat with a counterexample, timeout or unknown.
    """
    started = time.monotonic()
    if timeout is not None:
        timeout = max(timeout - (started - (click.get_current_context().obj or started)), 0.0)
    record: dict[str, Any] = {"outerbound": VERSION, "question": question(deployed)}
    report = Report(out, bool(networks), record if as_json else None)
    inputs = list(map(Path, files))
    try:
        models, query = _locate(files, networks)
        inputs = [query, *models.values()]
        check_outputs({"--out": (out, VERDICT), "--proof": (proof, PROOF)}, inputs)
        report.start(timeout)
        recorded = _recorded_files(models, query) if as_json else {}
        record["files"] = describe_files(recorded)
        with _without_collector():
            prop = load_property(query)
            nets = {name: load(model) for name, model in models.items()}
        for file in recorded.values():
            file.check_unchanged()
        prover = prover_of(nets) if proof else None
        left = None if timeout is None else max(timeout - (time.monotonic() - started), 0.0)
        verdict, cases = decide(nets.get("", nets), prop, left, deployed, threads, None, prover)
        # The time limit is on the answer. It must not cut off the writing of a proof that was found.
        report.claim()
        if proof and prover and verdict.status == "unsat":
            prover.write(proof, prop, cases, thread_count(threads))
    except BaseException as error:
        report.claim()
        if isinstance(error, Exception):
            _write_error(out, inputs)
        raise
    if as_json:
        record |= _details(verdict) | {"seconds": round(time.monotonic() - started, 4)}
    report.answer(verdict.status, witness_text(verdict, prop._signature), verdict.reason)


def _recorded_files(models: dict[str, Path], query: Path) -> dict[str, InputFile]:
    files = {"property": InputFile(query)}
    for name, model in models.items():
        files |= with_weights(f"model {name}" if len(models) > 1 else "model", model)
    return files


def _details(verdict: Verdict) -> dict[str, Any]:
    def plain(tensors: Any) -> Any:
        if isinstance(tensors, dict):
            return {name: tensor.tolist() for name, tensor in tensors.items()}
        return None if tensors is None else tensors.tolist()

    return {
        "question": question(verdict.deployed),
        "real_only": verdict.reason == REAL_ONLY,
        "bound": verdict.bound if math.isfinite(verdict.bound) else None,
        "domains": verdict.domains,
        "witness": plain(verdict.witness),
        "outputs": plain(verdict.outputs),
    }


@contextlib.contextmanager
def _without_collector() -> Iterator[None]:
    """Reading makes millions of objects and no garbage. Scanning them would stall the watchdog too."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _locate(files: tuple[str, ...], networks: tuple[str, ...]) -> tuple[dict[str, Path], Path]:
    """The models by their names in the query, of which a lone MODEL has none, and the property."""
    if len(files) != (1 if networks else 2):
        raise click.UsageError("give MODEL PROPERTY, or PROPERTY --network NAME=MODEL")
    pairs = [network.partition("=")[::2] for network in networks] or named_models(files[0])
    if (networks and not all(map(all, pairs))) or len(dict(pairs)) < len(pairs):
        raise click.UsageError("--network takes NAME=MODEL, once for each name")
    return {name: or_compressed(Path(model)) for name, model in pairs}, or_compressed(Path(files[-1]))
