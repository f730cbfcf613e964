"""`outerbound certify`."""

import contextlib
import functools
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from outerbound.base.errors import InputError
from outerbound.batch.adversarial import Counterexamples
from outerbound.batch.certification import FORMAT, Settings, certification
from outerbound.batch.record import question
from outerbound.cli import exports, jobs, options, perturbation
from outerbound.cli.outputs import PLOT
from outerbound.cli.report import CertifyReport, describe_question
from outerbound.data.collection import Data
from outerbound.distortions.distortion import CERTIFIABLE, Distortion
from outerbound.engine.methods import CERTIFY_METHODS
from outerbound.models.samples import features_of, labels_of
from outerbound.queries.distorted import certifier_of


@click.command(short_help="Prove which predictions no perturbation can change.")
@jobs.arguments
@perturbation.perturbation_options
@click.option(
    "--distortion",
    metavar="KIND",
    help=f"Instead of a ball, with --eps as its size: {', '.join(CERTIFIABLE)}, or geometric changes "
    "together, such as rotation=10,translation=1,brightness=0.1 with --eps 1.",
)
@options.mean
@options.std
@options.data("test")
@click.option(
    "--method",
    type=click.Choice([*CERTIFY_METHODS, "lipschitz"]),
    default="auto",
    help="How to bound; auto goes from cheap to dear.",
)
@click.option("--attack", is_flag=True, help="Also run FGSM and PGD on what is not certified.")
@click.option("--timeout", type=options.POSITIVE, metavar="S", help="Seconds for each sample and radius.")
@options.deployed
@options.dtype
@click.option(
    "--memory",
    type=options.POSITIVE,
    metavar="BYTES",
    help="A budget for the bounds, such as 4e9; also caps the effort.",
)
@click.option(
    "--effort", type=options.POSITIVE, metavar="N", help="Multiply-adds for each layer of a sample."
)
@options.seed
@jobs.running
@click.option("--save-adversarial", type=options.OUTPUT_FILE, help="Save the counterexamples as .npz.")
@click.option(
    "--plot-adversarial", type=options.OUTPUT_FILE, help="Draw the first of them beside their originals."
)
@click.option(
    "--proofs",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Write a property and a proof for each certified sample, for `outerbound check`.",
)
@click.option("--plot", type=options.OUTPUT_FILE, help="Draw accuracy against the radius (.png, .pdf, .svg).")
def certify(**given: Any) -> None:
    """Prove which predictions of MODEL on DATA no perturbation within the radius can change.

    MODEL is an ONNX classifier, or an equilibrium network's .npz. DATA is an .npz with x and y, an
    .npy, IDX, CSV, .xlsx or Parquet file, a folder of images or of a data set, or mnist, fashion-mnist,
    cifar10 or svhn. Radii and --clip are in the units of the data after --scale and before --mean and --std.
    """
    curves, inputs, images = given["plot"], given["save_adversarial"], given["plot_adversarial"]
    outputs = {
        "--plot": (curves, PLOT),
        "--save-adversarial": (inputs, exports.ADVERSARIAL),
        "--plot-adversarial": (images, PLOT),
    }
    with jobs.start(FORMAT, given, outputs) as job:
        perturbation.require_size(given)
        model, model_sha256 = jobs.load_model(given)
        data = job.read(**features_of(model), **labels_of(model))
        data[:1].labels()
        perturbation.fit_to(data, model, given)
        settings = _settings(given)
        if data.pixels and (settings.attack or settings.distortion):
            raise click.UsageError("with a label for each pixel, there is no --attack or --distortion")
        if settings.distortion is not None:
            _check_distortion(settings.distortion, settings.eps, data)
        if images:
            exports.check_images(data)
        recorded = job.settings(
            {**asdict(settings), "mean": given["mean"], "std": given["std"], "pixels": data.pixels}
        )
        report, keep = CertifyReport(recorded), bool(inputs or images)
        observers = [report.add]
        if given["proofs"]:
            from outerbound.batch.proofs import ProofFolder

            proofs = ProofFolder(given["proofs"], model, data, settings)
            observers.append(proofs.add)
        with contextlib.closing(Counterexamples(model, data, settings, given["threads"])) as found:
            job.run(
                functools.partial(certification, model, data, settings=settings, counterexamples=keep),
                [*observers, found.add] if keep else observers,
                activity="certifying",
                question=question(settings.deployed),
                settings=recorded,
                model_sha256=model_sha256,
            )
            if inputs:
                exports.save_adversarial(found, inputs)
            if images:
                exports.plot_adversarial(found, model, data, images)
        if given["proofs"] and (missed := proofs.write(given["threads"])):
            click.echo(f"no proof was found for {len(missed):,} certified: {', '.join(missed)}", err=True)
        if curves:
            report.plot(curves)
    facts = {
        "model": str(given["model_path"]) + (", on its logits" if getattr(model, "head", None) else ""),
        "region": settings.distortion or perturbation.describe(settings, data.features),
        "method": f"{settings.method}, for {describe_question(settings.deployed)}",
    }
    job.report(
        report, facts | ({"counts": f"of pixels, {data.pixels:,} in each sample"} if data.pixels else {})
    )
    if not data.pixels:
        _hint_near_chance(report.counts(settings.eps[0]), max(2, model.output_size))


def _settings(given: dict[str, Any]) -> Settings:
    settings = Settings(**{name: given[name] for name in Settings.__dataclass_fields__})
    if settings.distortion is not None and (settings.norm != math.inf or settings.clip or settings.tolerance):
        raise click.UsageError("--distortion takes its size from --eps, and no --norm, --clip or --tolerance")
    breaks = settings.attack or settings.method in ("auto", "complete")
    if (given["save_adversarial"] or given["plot_adversarial"]) and not breaks:
        raise click.UsageError("--save-adversarial and --plot-adversarial need --attack with this method")
    return settings


def _check_distortion(kind: str, sizes: tuple[float, ...], data: Data) -> None:
    low, high = data.value_range()
    if low < 0 or high > 1:
        raise InputError(f"--distortion needs pixels in [0, 1], not from {low} to {high}; check --scale")
    for size in sizes:
        certifier_of(Distortion(kind, data[:1].samples(), size))


def _hint_near_chance(counts: dict[str, int], classes: int) -> None:
    chance = 1 / classes
    if counts["samples"] >= 20 and counts["correct"] / counts["samples"] < chance + (1 - chance) / 6:
        click.echo(
            f"hint: {counts['correct']:,} of {counts['samples']:,} correct is near chance. Does the model "
            "expect --mean and --std, another --scale, or another order of columns (--columns) or --classes?",
            err=True,
        )
