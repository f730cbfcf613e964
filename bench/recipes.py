"""Trains a recipe of docs/training.md: `python bench/recipes.py NAME OUT.onnx [DATA] [OPTION...]`.

DATA replaces the data set's name, and further options of `outerbound train` replace the recipe's own.
Where a recipe has two commands, the first writes OUT.warm.onnx and the second fine-tunes that.
Run it again to continue a killed run. It ends by printing the command that certifies the model.
"""

import shlex
import subprocess
import sys
from pathlib import Path

SMALL = "--validation 0.05 --arch cnn5-slim --learning-rate 0.003 --ramp-shape smooth --ramp 0.25"
TUNED = "--validation 0.05 --batch-norm --learning-rate 0.002 --ramp 0"
LARGE = "--arch cnn7 --learning-rate 0.0005 --schedule step --ramp-shape smooth --crop 2 --flip"
MIXED = "--method mtl-ibp --bound-share"
# The data set, the radius, and the other options of each command.
RECIPES = {
    "mnist-0.1": (
        "mnist",
        "0.1",
        f"{SMALL} {MIXED} 0.15 --attack-steps 1 --train-eps 0.2 --epochs 10",
        f"{TUNED} {MIXED} 0.04 --attack-steps 1 --train-eps 0.2 --crop 1 --epochs 9",
    ),
    "mnist-0.3": ("mnist", "0.3", f"{SMALL} --method ibp --train-eps 0.35 --epochs 24"),
    "fashion-0.1": (
        "fashion-mnist",
        "0.1",
        f"{SMALL} {MIXED} 0.3 --attack-steps 1 --epochs 12",
        f"{TUNED} {MIXED} 0.05 --attack-steps 2 --epochs 12",
    ),
    "cifar10-2": ("cifar10", "2/255", f"{LARGE} {MIXED} 0.01 --attack-steps 8 --l1 3e-6 --epochs 160"),
    "cifar10-8": ("cifar10", "8/255", f"{LARGE} {MIXED} 0.5 --attack-steps 1 --ramp 0.3 --epochs 260"),
}


def train(arguments: list[str]) -> None:
    command = ["outerbound", "train", *arguments]
    print(shlex.join(command), flush=True)
    if status := subprocess.run([sys.executable, "-m", *command], check=False).returncode:
        sys.exit(status)


def main(name: str, out: str, options: list[str]) -> None:
    data, eps, *first, last = RECIPES[name]
    if options and not options[0].startswith("-"):
        data, *options = options
    region = [data, "--eps", eps, "--clip", "0", "1"]
    common, warm = [*region, "--batch-size", "128"], Path(out).with_suffix(".warm.onnx")
    if first and not warm.exists():
        train([*common, *first[0].split(), *options, "--out", str(warm)])
    train([*common, *last.split(), *options, *(["--arch", str(warm)] if first else []), "--out", out])
    print("outerbound certify", shlex.join([out, *region]), "--method complete --timeout 5 --no-deployed")


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in RECIPES:
        sys.exit(f"{__doc__}The recipes are {', '.join(RECIPES)}.")
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
