"""Train the demo's network on generated digits, with interval bounds in torch (under a minute)."""

import torch
from torch import nn
from torch.nn import functional

from outerbound.demo import MODEL, draw_digits

EPS = 0.05
EPOCHS = 12
BATCH = 100


def worst_logits(net: nn.Sequential, x: torch.Tensor, labels: torch.Tensor, eps: float) -> torch.Tensor:
    """Upper bounds of y[k] - y[label] over the ball."""
    centre, radius = x, torch.full_like(x, eps)
    for layer in net[:-1]:
        if isinstance(layer, nn.Conv2d):
            spread = functional.conv2d(radius, layer.weight.abs(), None, layer.stride, layer.padding)
            centre, radius = layer(centre), spread
        elif isinstance(layer, nn.Linear):
            centre, radius = layer(centre), radius @ layer.weight.abs().T
        else:
            lower, upper = layer(centre - radius), layer(centre + radius)
            centre, radius = (upper + lower) / 2, (upper - lower) / 2
    rows = net[-1].weight - net[-1].weight[labels, None]
    logits = net[-1](centre)
    return logits - logits.gather(1, labels[:, None]) + (rows.abs() @ radius[..., None])[..., 0]


def main() -> None:
    torch.manual_seed(0)
    images, labels = map(torch.from_numpy, draw_digits(20_000, seed=1))
    x = images / 255
    net = nn.Sequential(
        nn.Conv2d(1, 8, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 16, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(256, 32),
        nn.ReLU(),
        nn.Linear(32, 10),
    )
    steps = EPOCHS * len(x) // BATCH
    optimiser = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=steps)
    for step in range(steps):
        rows = torch.randint(len(x), (BATCH,))
        worst = worst_logits(net, x[rows], labels[rows], EPS * min(1, 2 * step / steps))
        loss = functional.cross_entropy(net(x[rows]), labels[rows])
        loss = loss + 0.02 * functional.cross_entropy(worst, labels[rows])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    batch = {name: {0: "batch"} for name in ("image", "logits")}
    torch.onnx.export(
        net, (x[:1],), MODEL, input_names=["image"], output_names=["logits"], dynamic_axes=batch, dynamo=False
    )


if __name__ == "__main__":
    main()
