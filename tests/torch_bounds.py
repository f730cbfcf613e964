"""The linear bounds once more, in float64 torch with dense matrices, so that autograd gives the gradients.

It reads the layer lists of `Network.from_layers`, and shares no code with the package.
"""

import math

import torch
from torch.nn import functional

CURVES = {
    "relu": lambda z: functional.relu(z),
    "leaky_relu": lambda z, slope: functional.leaky_relu(z, slope),
    "clip": lambda z, low, high: z.clamp(low, high),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


class Node:
    """z = sum of matrix @ x[source] + bias, and x = curve(z)."""

    def __init__(self, terms, bias, maximum=None):
        self.terms, self.bias, self.maximum, self.curve = terms, bias, maximum, None

    def apply(self, z):
        return z if self.curve is None else CURVES[self.curve[0]](z, *self.curve[1:])


class Reference:
    def __init__(self, layers, shape):
        self.parameters = {}
        self.nodes = [Node([], torch.zeros(math.prod(shape), dtype=torch.float64))]
        self._chain(layers, shape, "layer")

    def _chain(self, layers, shape, prefix):
        for place, layer in enumerate(layers):
            layer = (layer,) if isinstance(layer, str) else layer
            name, source = f"{prefix}{place}", len(self.nodes) - 1
            if not isinstance(layer[0], str):
                shape = self._affine(name, shape, *layer)
            elif layer[0] == "average_pool":
                shape = self._linear(lambda x, size=layer[1]: functional.avg_pool2d(x, size), shape)
            elif layer[0] == "max_pool":
                shape = self._pairwise_maximum(shape)
            elif layer[0] == "residual":
                shape = self._chain(layer[1], shape, f"{name}.body.")
                self.nodes[-1].terms.append((source, torch.eye(math.prod(shape), dtype=torch.float64)))
            else:
                self.nodes[-1].curve = layer
        return shape

    def _affine(self, name, shape, weight, bias, options=None):
        weight, bias = (torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (weight, bias))
        self.parameters |= {f"{name}.weight": weight, f"{name}.bias": bias}
        if weight.ndim == 2:
            return self._linear(lambda x: functional.linear(x.flatten(1), weight, bias), shape)
        return self._linear(lambda x: functional.conv2d(x, weight, bias, **(options or {})), shape)

    def _linear(self, function, shape):
        origin = function(torch.zeros(1, *shape, dtype=torch.float64))
        images = function(torch.eye(math.prod(shape), dtype=torch.float64).reshape(-1, *shape))
        self.nodes.append(Node([(len(self.nodes) - 1, (images - origin).flatten(1).T)], origin.flatten()))
        return origin.shape[1:]

    def _pairwise_maximum(self, shape):
        """Windows of 1 by 2, as b + relu(a - b)."""
        source, eye = len(self.nodes) - 1, torch.eye(math.prod(shape), dtype=torch.float64)
        a, b = eye[0::2], eye[1::2]
        zero = torch.zeros(len(a), dtype=torch.float64)
        self.nodes.append(Node([(source, a - b)], zero))
        self.nodes[-1].curve = ("relu",)
        self.nodes.append(Node([(source, b), (source + 1, eye[: len(a), : len(a)])], zero, source))
        return (*shape[:2], shape[2] // 2)

    def plain_loss(self, x, labels):
        values = [torch.tensor(x, dtype=torch.float64).flatten(1)]
        for node in self.nodes[1:]:
            values.append(node.apply(sum(values[k] @ matrix.T for k, matrix in node.terms) + node.bias))
        return functional.cross_entropy(values[-1], torch.tensor(labels))

    def robust_loss(self, x, labels, eps, norm, clip, method):
        losses = []
        for centre, label in zip(torch.tensor(x, dtype=torch.float64).flatten(1), labels, strict=True):
            margins = Sample(self.nodes, centre, eps, norm, clip, method).margins(label)
            losses.append(torch.logsumexp(functional.pad(-margins, (0, 1)), 0))
        return torch.stack(losses).mean()

    def gradients(self, loss):
        found = torch.autograd.grad(loss, list(self.parameters.values()), retain_graph=True)
        return {name: gradient.numpy() for name, gradient in zip(self.parameters, found, strict=True)}


class Sample:
    def __init__(self, nodes, centre, eps, norm, clip, method):
        self.nodes, self.centre, self.eps, self.norm, self.method = nodes, centre, eps, norm, method
        self.ranges = [
            tuple(end.clamp(*clip or (-math.inf, math.inf)) for end in (centre - eps, centre + eps))
        ]
        self.lines = [None]
        for k, node in enumerate(nodes[1:], 1):
            low, high = self._neuron_bounds(k, node)
            self.lines.append(lines(node, low, high, parallel=method == "wong-kolter"))
            ends = [node.apply(low), node.apply(high), node.apply(torch.zeros_like(low).clamp(low, high))]
            self.ranges.append((torch.stack(ends).min(0).values, torch.stack(ends).max(0).values))

    def _neuron_bounds(self, k, node):
        if node.maximum is not None:
            return [torch.maximum(end[0::2], end[1::2]) for end in self.ranges[node.maximum]]
        low = node.bias + sum(least(matrix, *self.ranges[source]) for source, matrix in node.terms)
        high = node.bias - sum(least(-matrix, *self.ranges[source]) for source, matrix in node.terms)
        first_of_ball = self.norm < math.inf and all(earlier.curve is None for earlier in self.nodes[:k])
        if node.curve is None or not (first_of_ball or self.method in ("crown", "wong-kolter")):
            return low, high
        swept = is_curved(node, low, high) | first_of_ball
        eye = torch.eye(len(low), dtype=torch.float64)
        tight_low, tight_high = self._sweep(k, eye), -self._sweep(k, -eye)
        return (
            torch.where(swept & (tight_low > low), tight_low, low),
            torch.where(swept & (tight_high < high), tight_high, high),
        )

    def margins(self, label):
        eye = torch.eye(len(self.nodes[-1].bias), dtype=torch.float64)
        rows = (eye[label] - eye)[torch.arange(len(eye)) != label]
        shallow, deep = (self._sweep(len(self.nodes) - 1, rows, stop) for stop in (True, False))
        return {"ibp": shallow, "crown-ibp": deep}.get(self.method, torch.maximum(shallow, deep))

    def _sweep(self, top, rows, stop_at_activations=False):
        """A lower bound of rows @ z[top]."""
        pending, total = {top: rows}, 0
        for k in range(top, 0, -1):
            if k not in pending:
                continue
            node, nu = self.nodes[k], pending[k]
            if k < top and stop_at_activations and (node.curve or node.maximum is not None):
                total = total + least(nu, *self.ranges[k])
                continue
            if k < top and node.curve:
                (lower_slope, lower_shift), (upper_slope, upper_shift) = self.lines[k]
                total = total + nu.clamp(min=0) @ lower_shift + nu.clamp(max=0) @ upper_shift
                nu = nu * torch.where(nu > 0, lower_slope, upper_slope)
            total = total + nu @ node.bias
            for source, matrix in node.terms:
                pending[source] = pending.get(source, 0) + nu @ matrix
        if 0 not in pending:
            return total
        nu = pending[0]
        over_box = least(nu, *self.ranges[0])
        if self.norm == math.inf:
            return total + over_box
        dual = math.inf if self.norm == 1 else self.norm / (self.norm - 1)
        return total + torch.maximum(over_box, nu @ self.centre - self.eps * nu.norm(dual, dim=1))


def least(matrix, low, high):
    return matrix @ (high + low) / 2 - matrix.abs() @ (high - low) / 2


def kinks(node):
    return node.curve[1:] if node.curve[0] == "clip" else (0.0,)


def is_curved(node, low, high):
    if node.curve[0] in ("sigmoid", "tanh"):
        return low < high
    return torch.stack([(low < kink) & (kink < high) for kink in kinks(node)]).any(0)


def lines(node, low, high, parallel):
    """(slope, intercept) below and above the curve."""
    if node.curve is None:
        return None
    if node.curve[0] in ("sigmoid", "tanh"):
        slope, shift = s_shaped_lower_line(node, -high, -low)
        return s_shaped_lower_line(node, low, high), (slope, 2 * node.apply(torch.zeros(())) - shift)
    corners = torch.stack([low, *(torch.full_like(low, kink).clamp(low, high) for kink in kinks(node)), high])
    heights, middle = node.apply(corners), (low + high) / 2
    found = []
    for sign in (1, -1):
        slope = (heights[-1] - heights[0]) / (high - low).clamp(min=1e-300)
        if not parallel:
            # The edge of the convex hull that spans the midpoint.
            best = sign * (heights[0] + slope * (middle - low))
            for p, q in torch.combinations(torch.arange(len(corners))):
                chord = (heights[q] - heights[p]) / (corners[q] - corners[p]).clamp(min=1e-30)
                height = sign * (heights[p] + chord * (middle - corners[p]))
                better = (corners[p] < middle) & (middle <= corners[q]) & (height < best)
                slope, best = torch.where(better, chord, slope), torch.where(better, height, best)
        slope = torch.where(is_curved(node, low, high), slope, derivative(node, middle.detach()))
        found.append((slope, sign * (sign * (heights - slope * corners)).min(0).values))
    return found


def derivative(node, z):
    point = z if z.requires_grad else z.clone().requires_grad_()
    return torch.autograd.grad(node.apply(point).sum(), point, create_graph=z.requires_grad)[0]


def s_shaped_lower_line(node, low, high):
    """The tangent at the midpoint if it stays below, else the steepest chord that ends at `high`."""

    def stays_below(z):
        return (z < 0) & (
            (high <= 0) | (node.apply(z) + derivative(node, z) * (high - z) <= node.apply(high))
        )

    left, right = low.detach(), low.detach().clamp(min=0)
    for _ in range(50):
        split = (left + right) / 2
        below = stays_below(split)
        left, right = torch.where(below, split, left), torch.where(below, right, split)
    # At the tangent point the chord's slope is stationary, so the point needs no gradient.
    start = torch.where(stays_below(low), left, low)
    middle = (low + high) / 2
    contact = torch.where(stays_below(middle), middle, start)
    chord = (node.apply(high) - node.apply(start)) / (high - start).clamp(min=1e-30)
    slope = torch.where(stays_below(middle), derivative(node, middle), chord)
    return slope, node.apply(contact) - slope * contact
