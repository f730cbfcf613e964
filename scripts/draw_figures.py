"""Draw docs/images from generated data."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import nn
from torch.nn import functional
from train_demo import worst_logits

import outerbound as ob
from outerbound import demo, plot

FOLDER = Path(__file__).parent.parent / "docs" / "images"


def save(figure: Figure, name: str) -> None:
    path = FOLDER / f"{name}.png"
    figure.savefig(path, dpi=120)
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)


def draw_digits() -> None:
    net = ob.load(demo.MODEL)
    images, labels = demo.draw_digits(300, seed=0)
    x = images / 255
    radii = np.linspace(0, 0.25, 11)
    balls = [ob.Ball(x, eps, clip=(0, 1)) for eps in radii]
    certified = [ob.certify(net, ball, labels).certified.mean() for ball in balls]
    attacks = [ob.attack(net, ball, labels) for ball in balls]
    save(plot.accuracy(radii, certified, [1 - attack.found.mean() for attack in attacks]), "accuracy")
    shown = np.flatnonzero(attacks[4].found & ~attacks[0].found)[:7]
    save(plot.adversarial(net, x[shown], attacks[4].inputs[shown]), "adversarial")


def draw_polytopes() -> None:
    rng = np.random.default_rng(1)
    layers = []
    for inputs, outputs in pairwise([2, 24, 24, 2]):
        layers += [(rng.normal(size=(outputs, inputs)) / inputs**0.5, 0.3 * rng.normal(size=outputs)), "relu"]
    save(plot.polytopes(ob.Network.from_layers(layers[:-1]), ob.Ball(np.zeros((1, 2)), 0.5)), "polytopes")


def fit(points: np.ndarray, labels: np.ndarray, eps: float) -> ob.Network:
    torch.manual_seed(0)
    x, y = torch.tensor(points, dtype=torch.float32), torch.tensor(labels)
    net = nn.Sequential(nn.Linear(2, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 2))
    optimiser = torch.optim.Adam(net.parameters(), 5e-3)
    for step in range(2000):
        optimiser.zero_grad()
        functional.cross_entropy(worst_logits(net, x, y, eps * min(1, step / 1000)), y).backward()
        optimiser.step()
    return ob.Network.from_torch(net, x)


def draw_decisions() -> None:
    rng, eps = np.random.default_rng(3), 0.16
    points = np.empty((0, 2))
    while len(points) < 12:
        point = rng.uniform(-1, 1, 2)
        if (np.abs(points - point).max(axis=1) > 2.4 * eps).all():
            points = np.vstack([points, point])
    labels = np.arange(len(points)) % 2
    figure = Figure((7.6, 4.0), layout="constrained")
    for ax, name, trained_at in zip(figure.subplots(1, 2), ("standard", "robust"), (0, eps), strict=True):
        plot.decisions(fit(points, labels, trained_at), ob.Ball(points, eps), labels, ax=ax)
        ax.set_title(f"{name} training")
    save(figure, "decisions")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    draw_digits()
    draw_polytopes()
    draw_decisions()
