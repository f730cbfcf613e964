"""`outerbound batch`: every row of the competition's instances.csv, each in a process of its own."""

import ast
import contextlib
import csv
import io
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from outerbound.cli import BAD_INPUT, describe, options, printable
from outerbound.errors import InputError
from outerbound.io.atomic import replacing

FORMAT_VERSION = 1
COLUMNS = ("onnx", "vnnlib", "result", "seconds", "reason", "format_version")
RESULTS = ("unsat", "sat", "timeout", "unknown", "error")
MAX_BYTES = 16 * 2**20

# `verify` keeps its own limit. This many seconds later, a process that is still there is killed.
_PATIENCE = 5.0
_LONGEST_WAIT = 1e6  # The system's timers overflow after 24 days.


@click.command()
@click.argument("instances", type=options.INPUT_FILE, metavar="INSTANCES.csv")
@click.option(
    "--timeout", type=options.POSITIVE, metavar="S", help="Seconds per row, in place of the row's own."
)
@click.option("--out", type=options.OUTPUT_FILE, help="Write the results as CSV.  [default: standard output]")
@options.threads
def batch(instances: Path, timeout: float | None, out: Path | None, threads: int | None) -> None:
    """Verify each row `model,property,timeout` of a list.

    Paths are relative to the list. A bad row gets the result error, and the others still run.
    """
    rows = _read_rows(instances)
    if out and out.exists() and out.samefile(instances):
        raise InputError(f"--out would overwrite the list {instances}")
    if out:
        with replacing(out) as temporary:
            temporary.write_text(_line(COLUMNS))
    else:
        click.echo(_line(COLUMNS), nl=False)

    counts: Counter[str] = Counter()
    for number, row in rows:
        started = time.monotonic()
        try:
            result, reason = _run(instances.parent, row, timeout, threads)
        except (ValueError, OSError, click.BadParameter) as error:
            result, reason = "error", f"line {number}: {describe(error)}"
        seconds = f"{time.monotonic() - started:.3f}"
        counts[result] += 1
        line = _line([*[*row, ""][:2], result, seconds, reason, str(FORMAT_VERSION)])
        if out:
            with out.open("a", encoding="utf-8") as file:
                file.write(line)
            click.echo(f"{counts.total()}/{len(rows)} {result} {seconds} s {reason}".rstrip(), err=True)
        else:
            click.echo(line, nl=False)
    click.echo(", ".join(f"{counts[result]} {result}" for result in RESULTS), err=True)


def _read_rows(path: Path) -> list[tuple[int, list[str]]]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a list may have at most {MAX_BYTES // 2**20} MiB")
    try:
        rows = list(_split(content.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None
    if not rows:
        raise InputError(f"{path} lists no instances")
    return rows


def _split(text: str) -> Iterator[tuple[int, list[str]]]:
    # Line by line, so that a stray quote spoils one row and not all that follow.
    for number, line in enumerate(text.splitlines(), 1):
        try:
            row = [cell.strip() for cell in next(csv.reader([line], skipinitialspace=True))]
        except csv.Error:
            row = [line[:80]]
        while row and not row[-1]:
            row.pop()
        if row and [cell.lower() for cell in row[:2]] != ["onnx", "vnnlib"]:
            yield number, row


def _run(folder: Path, row: list[str], timeout: float | None, threads: int | None) -> tuple[str, str]:
    if len(row) != 3 and not (len(row) == 2 and timeout):
        raise InputError("expected model,property,timeout with commas between them")
    timeout = timeout or options.POSITIVE.convert(row[2], None, None)
    command = [sys.executable, "-m", "outerbound", "verify", "--timeout", str(timeout)]
    command += ["--threads", str(threads)] if threads else []
    command += ["--", str(folder / _model(row[0])), str(folder / row[1])]
    try:
        wait = timeout + _PATIENCE if timeout < _LONGEST_WAIT else None
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=wait)
    except subprocess.TimeoutExpired:
        return "timeout", "the process had to be killed"
    result = done.stdout.partition("\n")[0]
    reason = done.stderr.strip().rpartition("\n")[2].removeprefix("error: ")
    if done.returncode == 0 and result in RESULTS:
        return result, reason if result in ("timeout", "unknown") else ""
    if done.returncode == BAD_INPUT:
        return "error", reason
    return "error", f"the process ended with status {done.returncode}. {reason}".strip()


def _model(cell: str) -> str:
    """Since 2026 the first cell may be a list of (name, path) pairs, one per network."""
    if not cell.startswith("[("):
        return cell
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        match ast.literal_eval(cell):
            case [(str(), str(path))]:
                return path
    raise InputError("only a list of exactly one (name, path) pair is supported")


def _line(cells: Iterable[str]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(map(_inert, cells))
    return text.getvalue()


def _inert(cell: str) -> str:
    """Keep a terminal from obeying a cell, and a spreadsheet from computing it."""
    shown = printable(cell)
    return f"'{shown}" if shown.startswith(("=", "+", "-", "@")) else shown
