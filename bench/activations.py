"""Are smooth networks more robust? `python bench/activations.py [DATA]`, by default on mnist.

It trains one small architecture with three activations, by two methods and on three seeds, and prints the
mean and the range of each error over the seeds.
"""

import sys

import numpy as np

import outerbound as ob
from outerbound.cli.display import show_table
from outerbound.data.samples import read_data

ARCHITECTURE, EPS, CLIP = "dense-128-64", 0.1, (0, 1)
TRAINING = {"epochs": 2, "batch_size": 128, "learning_rate": 0.005, "batch_norm": True, "attack_steps": 7}
SEEDS, TEST_IMAGES = 3, 2000


def errors(net: ob.Network, x: np.ndarray, y: np.ndarray) -> list[float]:
    """In percent: without an attack, under one, and not certified."""
    ball = ob.Ball(x, EPS, clip=CLIP)
    wrong = net(x).argmax(1) != y
    broken = ob.attack(net, ball, y).found
    certified = ob.certify(net, ball, y, "crown", deployed=False).certified
    return [100 * float(np.mean(failed)) for failed in (wrong, broken, ~certified)]


def main(source: str) -> None:
    train, test = read_data(source, split="train"), read_data(source, split="test", count=TEST_IMAGES)
    (x, y), held_out = ((data.samples().astype(np.float32), data.labels()) for data in (train, test))
    rows = []
    for method in ("pgd", "ibp"):
        for activation in ("relu", "silu", "softplus"):
            options = {"clip": CLIP, "activation": activation, **TRAINING}
            found = []
            for seed in range(SEEDS):
                found.append(
                    errors(ob.train(ARCHITECTURE, x, y, method, EPS, seed=seed, **options), *held_out)
                )
                print(method, activation, seed, np.round(found[-1], 2), file=sys.stderr, flush=True)
            cells = [f"{e.mean():.1f}% ({e.min():.1f} to {e.max():.1f})" for e in np.transpose(found)]
            rows.append([method, activation, *cells])
    show_table(["training", "activation", "error", "attacked", "not certified"], rows, text=["activation"])


if __name__ == "__main__":
    if len(sys.argv) > 2:
        sys.exit(__doc__)
    main(sys.argv[1] if len(sys.argv) > 1 else "mnist")
