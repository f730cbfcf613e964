"""The cost of a training step beside two peers: `python bench/training_step.py [THREADS]`.

Needs mnist_wong_kolter and MNIST under OUTERBOUND_DATA, and convex_adversarial and auto_LiRPA on the path.
A step is the loss, its gradient and Adam's update, for 50 images at radius 0.1. The learning rate is zero,
so that the weights stay as sparse as they began. With one thread CPU time is taken, else wall time.

`exact` is the step with rigorous margins and no thinning, and `in train` is the one that `train` takes.
`python bench/training_step.py THREADS crown-ibp` leaves out wong-kolter, whose peer takes minutes.

`python bench/training_step.py THREADS MODEL` times an ibp step with batch statistics instead, for 128
images, on `cnn7` or an ONNX file of that kind. Each side has a process of its own, for its peak memory.
"""

import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
import torch
from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm
from onnx import numpy_helper
from torch import nn

import outerbound as ob
from outerbound import _core
from outerbound.base.regions import native_regions
from outerbound.data.samples import read_data
from outerbound.training.architectures import initialised, is_architecture
from outerbound.training.loss import as_points
from outerbound.training.parameters import Parameters

METHODS = [method for method in ("wong-kolter", "crown-ibp") if sys.argv[2:] in ([], [method])]
BATCH = 50 if METHODS else 128
EPS = 0.1
THREADS = int(sys.argv[1]) if len(sys.argv) > 1 else 1
clock = time.process_time if THREADS == 1 else time.perf_counter


def milliseconds(step: Callable[[], object], repeats: int) -> float:
    """Per image: the median of the steps after the first."""
    times = []
    for _ in range(1 + repeats):
        began = clock()
        step()
        times.append(clock() - began)
    return 1e3 * median(times[1:]) / BATCH


def exact_step(net: ob.Network, x: np.ndarray, y: np.ndarray, method: str) -> tuple[float, float]:
    parameters, losses = Parameters(net, THREADS, normalises=True), []
    moments = np.zeros((2, len(parameters.values)))

    def step() -> None:
        parameters.changed(as_points(x.reshape(BATCH, -1)), parameters.normalisations)
        found = parameters.evaluate(y, None, native_regions(ob.Ball(x, EPS)), method, (0, 1))
        _core.update(parameters.values, parameters.gradient(), moments, 0, 0, np.inf, 0, THREADS)
        losses.append(float(found.robust.mean()))

    return milliseconds(step, 3), losses[-1]


def thinned_step(net: ob.Network, x: np.ndarray, y: np.ndarray, method: str) -> float:
    """A step of `train` itself."""
    times: list[float] = []
    options = {"batch_size": BATCH, "learning_rate": 0, "ramp": 0, "plain_mix": 0, "threads": THREADS}
    ob.train(net, x, y, method, EPS, epochs=6, progress=lambda _: times.append(clock()), **options)
    return 1e3 * float(np.median(np.diff(times))) / BATCH


def as_module(net: ob.Network) -> nn.Module:
    graph, module = net.to_onnx().graph, nn.Sequential()
    arrays = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    for node in graph.node:
        weights = [arrays[name] for name in node.input if name in arrays]
        if node.op_type == "Conv":
            given = {attribute.name: attribute.ints for attribute in node.attribute}
            outputs, inputs, kernel, _ = weights[0].shape
            module.append(nn.Conv2d(inputs, outputs, kernel, given["strides"][0], given["pads"][0]))
        elif node.op_type == "Gemm":
            module.append(nn.Linear(*weights[0].shape[::-1]))
        elif node.op_type == "BatchNormalization":
            module.append(
                (nn.BatchNorm2d if isinstance(module[-1], nn.Conv2d) else nn.BatchNorm1d)(len(weights[0]))
            )
        elif node.op_type != "Identity":
            module.append({"Relu": nn.ReLU, "Flatten": nn.Flatten, "Reshape": nn.Flatten}[node.op_type]())
            continue
        for parameter, weight in zip(module[-1].parameters(), weights, strict=False):
            parameter.data = weight
    return module


def peer_step(net: ob.Network, images: np.ndarray, labels: np.ndarray, method: str) -> tuple[float, float]:
    torch.set_num_threads(THREADS)
    module, losses, x, y = as_module(net), [], torch.tensor(images), torch.tensor(labels)
    if method != "wong-kolter":
        module = BoundedModule(module, x)
        module.train()
        rivals = torch.arange(10).expand(BATCH, 10)[torch.arange(10) != y[:, None]].reshape(BATCH, 9)
        spec = torch.eye(10)[y, None] - torch.eye(10)[rivals]
    optimiser = torch.optim.Adam(module.parameters(), lr=0)

    def step() -> None:
        optimiser.zero_grad()
        if method == "wong-kolter":
            from convex_adversarial import robust_loss

            loss = robust_loss(module, EPS, x, y)[0]
        else:
            if method == "ibp":
                module(x)  # for the statistics
            ball = BoundedTensor(x, PerturbationLpNorm(norm=np.inf, eps=EPS))
            margins = module.compute_bounds((ball,), C=spec, method=method.upper(), bound_upper=False)[0]
            loss = nn.functional.pad(-margins, (0, 1)).logsumexp(1).mean()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())

    return milliseconds(step, {"wong-kolter": 1, "ibp": 3}.get(method, 5)), losses[-1]


def normalised_step(step: Callable[..., tuple[float, float]], x: np.ndarray, y: np.ndarray) -> str:
    name = sys.argv[2]
    net = (
        initialised(name, x.shape[1:], 10, "relu", 0, batch_norm=True)
        if is_architecture(name)
        else ob.load(name)
    )
    spent, loss = step(net, x, y, "ibp")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"{step.__name__}: {spent:.2f} ms per image, peak {peak:.2f} GiB, loss {loss:.4f}"


def main() -> None:
    folder = Path(os.environ["OUTERBOUND_DATA"])
    data = read_data(folder / "mnist", split="train", count=BATCH)
    x, y = data.samples().astype(np.float32), data.labels()
    if not METHODS:
        for step in (exact_step, peer_step):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                print(pool.submit(normalised_step, step, x, y).result(), flush=True)
        return
    networks = {
        "trained": ob.load(folder / "models/mnist_wong_kolter.onnx"),
        "fresh": initialised("conv-small", x.shape[1:], 10, "relu", seed=0),
    }
    for name, net in networks.items():
        for method in METHODS:
            (exact, loss), thinned = exact_step(net, x, y, method), thinned_step(net, x, y, method)
            peer, peer_loss = peer_step(net, x, y, method)
            print(
                f"{name} {method}: ms per image: peer {peer:.2f}, exact {exact:.3f} ({peer / exact:.1f}x), "
                f"in train {thinned:.3f} ({peer / thinned:.1f}x); loss {loss:.4f}, peer's {peer_loss:.4f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
