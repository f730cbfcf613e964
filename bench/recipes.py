"""Trains a recipe of docs/training.md: `python bench/recipes.py NAME OUT.onnx [DATA] [OPTION...]`.

DATA replaces the data set's name, and further options of `outerbound train` replace the recipe's own.
Run it again to continue a killed run. It ends by printing the command that certifies the model.
"""

import shlex
import subprocess
import sys

SMALL = "--validation 0.05 --ramp-shape smooth --arch"
LARGE = "--arch cnn7 --learning-rate 0.0005 --schedule step --ramp-shape smooth --crop 2 --flip"
MIXED = "--method mtl-ibp --bound-share"
# The data set, the radius, and the other options.
RECIPES = {
    "mnist-0.1": (
        "mnist",
        "0.1",
        f"{SMALL} cnn5-slim --learning-rate 0.004 --ramp 0.15 {MIXED} 0.04 --attack-steps 1 --train-eps 0.2"
        " --crop 1 --epochs 20",
    ),
    "mnist-0.3": (
        "mnist",
        "0.3",
        f"{SMALL} cnn5-slim --learning-rate 0.003 --ramp 0.25 --method ibp --train-eps 0.35 --epochs 24",
    ),
    "fashion-0.1": (
        "fashion-mnist",
        "0.1",
        f"{SMALL} cnn5-tiny --learning-rate 0.008 --ramp 0.15 {MIXED} 0.03 --attack-steps 2 --epochs 16",
    ),
    "cifar10-2": ("cifar10", "2/255", f"{LARGE} {MIXED} 0.01 --attack-steps 8 --l1 3e-6 --epochs 160"),
    "cifar10-8": ("cifar10", "8/255", f"{LARGE} {MIXED} 0.5 --attack-steps 1 --ramp 0.3 --epochs 260"),
}


def main(name: str, out: str, options: list[str]) -> None:
    data, eps, own = RECIPES[name]
    if options and not options[0].startswith("-"):
        data, *options = options
    region = [data, "--eps", eps, "--clip", "0", "1"]
    command = ["outerbound", "train", *region, "--batch-size", "128", *own.split(), *options, "--out", out]
    print(shlex.join(command), flush=True)
    if status := subprocess.run([sys.executable, "-m", *command], check=False).returncode:
        sys.exit(status)
    print("outerbound certify", shlex.join([out, *region]), "--method complete --timeout 5 --no-deployed")


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in RECIPES:
        sys.exit(f"{__doc__}The recipes are {', '.join(RECIPES)}.")
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
