"""What threads gain in a step of `train`: `python bench/training_threads.py [THREADS]`.

A batch of 16 is a single block, so its rows show what threads gain beyond one for each block. The runs on
one thread and on THREADS alternate, and each figure is the median step of the best run.
"""

import sys
import time

import numpy as np

import outerbound as ob

STEPS, RUNS = 6, 3


def milliseconds(name: str, method: str, batch: int, threads: int) -> float:
    """Of wall time, per image."""
    random, times = np.random.default_rng(0), []
    x, y = random.random((STEPS * batch, 1, 28, 28), np.float32), np.arange(STEPS * batch) % 10
    options = {"batch_size": batch, "learning_rate": 0, "ramp": 0, "attack_steps": 2, "threads": threads}
    ob.train(name, x, y, method, 0.1, 1, progress=lambda _: times.append(time.perf_counter()), **options)
    return 1e3 * float(np.median(np.diff(times))) / batch


def main(threads: int) -> None:
    for name, method in (("cnn5-slim", "mtl-ibp"), ("cnn7", "ibp")):
        for batch in (128, 16):
            runs = [[milliseconds(name, method, batch, n) for n in (1, threads)] for _ in range(RUNS)]
            one, many = np.min(runs, axis=0)
            print(
                f"{name} {method}, batch {batch}: {one:.2f} and {many:.2f} ms, {one / many:.2f}x", flush=True
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2)
