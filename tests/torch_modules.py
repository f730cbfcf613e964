"""Small torch modules, and their bounds by the reference in torch, through batch statistics too."""

import math

import torch
from torch import nn

from torch_bounds import Reference, Sample

SHAPE = (2, 4, 4)
CURVES = {nn.ReLU: ("relu",), nn.Tanh: ("tanh",)}


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def module_named(name):
    torch.manual_seed(0)
    conv, relu, flat, norm = nn.Conv2d, nn.ReLU, nn.Flatten, nn.BatchNorm2d
    layers = {
        "plain": lambda: [conv(2, 3, 2), relu(), flat(), nn.Linear(27, 7), nn.Tanh(), nn.Linear(7, 4)],
        "normalised": lambda: [
            *(conv(2, 5, 3, 1, 1), norm(5), relu(), conv(5, 3, 4, 2, 1, bias=False), norm(3), relu()),
            *(flat(), nn.Linear(12, 70), nn.BatchNorm1d(70, momentum=None), relu(), nn.Linear(70, 4)),
        ],
        "residual": lambda: [
            *(conv(2, 3, 2), norm(3), relu(), Residual(conv(3, 3, 3, 1, 1), norm(3), relu(), conv(3, 3, 1))),
            *(relu(), flat(), nn.Linear(27, 6), nn.BatchNorm1d(6), nn.Linear(6, 4)),
        ],
        "odd": lambda: [
            *(norm(2), conv(2, 3, 2), relu(), norm(3, eps=0.1, affine=False)),
            *(Residual(conv(3, 3, 3, 1, 1), norm(3)), nn.Tanh(), flat(), nn.Linear(27, 4), nn.BatchNorm1d(4)),
        ],
    }[name]()
    module = nn.Sequential(*layers).double()
    for tensor in (*module.parameters(), *(b for b in module.buffers() if b.is_floating_point())):
        if tensor.ndim == 1:
            tensor.data += 0.3 * torch.rand_like(tensor)
    return module


def reference_of(module, clean):
    """Each normalisation is an affine map whose numbers autograd follows back to the clean batch."""
    reference = Reference([], clean.shape[1:])

    def chain(layers, x):
        for layer in layers:
            source, function = len(reference.nodes) - 1, layer
            if isinstance(layer, Residual):
                y = chain(layer, x)
                reference.nodes[-1].terms.append((source, torch.eye(x[0].numel(), dtype=x.dtype)))
                x = x + y
                continue
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                function = normalisation(layer, x)
            if type(layer) in CURVES:
                reference.nodes[-1].curve = CURVES[type(layer)]
            elif not isinstance(layer, nn.Flatten):
                reference._linear(function, x.shape[1:])
            x = function(x)
        return x

    chain(module, clean)
    return reference


def normalisation(layer, x):
    mean, variance = layer.running_mean, layer.running_var
    if layer.training:
        variance, mean = torch.var_mean(x.transpose(0, 1).flatten(1), 1, correction=0)
    gain, shift = (layer.weight, layer.bias) if layer.affine else (1, 0)
    return lambda z: ((z.movedim(1, -1) - mean) / (variance + layer.eps).sqrt() * gain + shift).movedim(-1, 1)


def bounds_of(reference, lower, upper, labels, method):
    """The margins, and the flat bounds of each activation's input."""
    curved = [(k, node) for k, node in enumerate(reference.nodes) if node.curve]
    margins, neurons = [], []
    for low, high, label in zip(lower.flatten(1), upper.flatten(1), labels, strict=True):
        sample = Sample(reference.nodes, (low + high) / 2, (high - low) / 2, math.inf, None, method)
        margins.append(sample.margins(label))
        neurons.append([torch.stack(sample._neuron_bounds(k, node)) for k, node in curved])
    return torch.stack(margins), [torch.stack(layer).unbind(1) for layer in zip(*neurons, strict=True)]


def cross_entropy(margins):
    return nn.functional.pad(-margins, (0, 1)).logsumexp(1).mean()
