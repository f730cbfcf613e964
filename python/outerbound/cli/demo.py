"""`outerbound demo`."""

import time
from pathlib import Path

import click

import outerbound as ob
from outerbound import demo as material
from outerbound.cli import options
from outerbound.cli.display import show_facts
from outerbound.cli.report import describe_ball, show_tally
from outerbound.io.data import Data
from outerbound.jobs.certifying import Settings, Tally, certification
from outerbound.jobs.work import run_here

SAMPLES = 500


@click.command(short_help="Certify a small built-in network; needs no files.")
@click.option(
    "--save",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Only write model.onnx and data.npz there, to try the other commands on.",
)
@options.threads
def demo(save: Path | None, threads: int | None) -> None:
    """Certify a small network on generated images of digits."""
    if save:
        for name in ("model.onnx", "data.npz"):
            if (save / name).exists():
                raise click.UsageError(f"{save / name} exists; choose another folder")
        material.save(save)
        click.echo(f"wrote model.onnx and data.npz to {save}")
        return
    began = time.perf_counter()
    data = Data(*material.draw_digits(SAMPLES, seed=0), scale=255)
    settings = Settings(eps=(0.02, 0.05, 0.1), clip=(0, 1), attack=True)
    tally = Tally(settings.eps, settings.attack)
    for rows in run_here(certification(ob.load(material.MODEL), data, range(SAMPLES), settings), threads):
        tally.add(rows)
    show_facts(
        {
            "model": "a small convolutional network",
            "data": f"{SAMPLES} generated images of digits",
            "region": describe_ball(settings.norm, settings.clip),
            "time": f"{time.perf_counter() - began:.2f} s",
        }
    )
    show_tally(tally)
    click.echo(
        "\nA certified image keeps its class however each pixel moves by up to eps. A broken one was\n"
        "changed by an attack. The true robust error lies between the PGD error and the bound."
    )
