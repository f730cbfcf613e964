"""Random ONNX graphs with awkward weights, and their values in fractions.

The evaluation shares no code with outerbound. Sigmoid and tanh are taken to 400 digits.
"""

from fractions import Fraction
from itertools import product

import mpmath
import numpy as np
from onnx import helper, numpy_helper

from onnx_graphs import Graph

exact = np.vectorize(lambda number: Fraction(float(number)), otypes=[object])

STYLES = ["ordinary", "cancelling", "mixed", "huge", "tiny"]


class RandomGraph(Graph):
    def __init__(self, seed, smooth=True, dtype=np.float32):
        super().__init__(None, dtype=dtype, seed=seed)
        self.style = STYLES[seed % len(STYLES)]
        self.smooth = smooth

    def w(self, *shape):
        rng, numbers = self.rng, self.rng.normal(size=shape)
        if self.style == "cancelling":
            large = rng.choice([-1, 1], shape) * rng.choice([1, 2.0**12, 2.0**24, 2.0**53])
            return np.where(rng.random(shape) < 0.6, large, numbers)
        if self.style == "mixed":
            return numbers * 10.0 ** rng.integers(-8, 9, shape) * (rng.random(shape) < 0.8)
        reach = 1 if self.dtype == np.float32 else 8
        exponents = {"ordinary": [0], "huge": [0, 0, 10, 19, 37], "tiny": [0, 0, -10, -20, -40]}[self.style]
        return numbers * 10.0 ** (reach * rng.choice(exponents))

    def factors(self, *shape):
        return self.positive(*shape) * self.rng.choice([-1, 1, 1e-3, 1e3], shape)

    def activation(self, x):
        choices = [self.Relu] * 6 + [
            self.Identity,
            lambda x: self.LeakyRelu(x, alpha=self.rng.choice([0.01, -0.7, 3.0])),
            lambda x: self.Clip(x, *np.sort(self.w(2))),
        ]
        return self.rng.choice(choices + [self.Sigmoid, self.Tanh] * self.smooth)(x)

    def elementwise(self, x, channels, *ones):
        shape = (channels, *ones)
        match self.rng.integers(6):
            case 0:
                return self.Div(self.Sub(x, self.w(*shape)), self.factors(*shape))
            case 1:
                return self.Add(self.Mul(x, self.w(*shape)), self.w(*shape))
            case 2:
                # variance + epsilon is the square of 3, 5 or 7, so the result stays rational.
                variance = self.rng.choice([8.5, 24.5, 48.5], channels)
                return self.BatchNormalization(x, *self.w(3, channels), variance, epsilon=0.5)
        return x

    def images(self):
        """Layers on images, ending in a flat tensor. Returns its name and width."""
        x, (_, channels, height, width) = self.x, self.shape
        for _ in range(self.rng.integers(1, 4)):
            x = self.elementwise(x, channels, 1, 1)
            kind = self.rng.integers(6)
            if kind < 3:
                outputs, stride = int(self.rng.integers(1, 4)), int(self.rng.integers(1, 3))
                weights = self.w(outputs, channels, 2, 2), self.w(outputs)
                x = self.Conv(x, *weights, pads=[1, 0, 0, 1], strides=[stride, 1])
                channels, height = outputs, (height - 1) // stride + 1
            elif kind == 3:
                x = self.Add(x, self.Conv(self.activation(x), self.w(channels, channels, 3, 3), pads=[1] * 4))
            else:
                pool = self.MaxPool if kind == 4 else self.AveragePool
                x, width = pool(x, kernel_shape=[1, 3], pads=[0, 1, 0, 1], strides=[1, 2]), (width + 1) // 2
            x = self.activation(self.elementwise(x, channels, 1, 1))
        return self.Flatten(x), channels * height * width

    def build(self):
        rng = self.rng
        if rng.random() < 0.4:
            self.shape = (1, int(rng.integers(1, 3)), 3, 3)
            tensors = [self.images()]
        else:
            self.shape = (1, int(rng.integers(1, 6)))
            tensors = [(self.x, self.shape[1])]
        for _ in range(rng.integers(0, 4)):
            (x, inputs), (other, other_inputs) = tensors[-1], tensors[rng.integers(len(tensors))]
            # Now and then a layer is wider than a vector register.
            outputs = int(rng.choice([1, 2, 3, 5, 19]))
            x = self.elementwise(x, inputs)
            x = self.Gemm(x, self.w(inputs, outputs), self.w(outputs), alpha=rng.choice([1, 1, 0.3]))
            match rng.integers(5):
                case 0:
                    x = self.Sub(x, self.MatMul(other, self.w(other_inputs, outputs)))
                case 1:
                    x, outputs = self.Concat(x, other, axis=1), outputs + other_inputs
                case 2:
                    x = self.Sub(self.activation(x), x)
            tensors.append((self.activation(self.elementwise(x, outputs)), outputs))
        x, inputs = tensors[-1]
        x = self.Gemm(x, self.w(inputs, 3), self.w(3))
        return self.model(self.activation(x) if rng.random() < 0.2 else x)


def evaluate(model, x):
    """Every tensor at the point x, an array of fractions with a batch axis of one."""
    values = {tensor.name: exact(numpy_helper.to_array(tensor)) for tensor in model.graph.initializer}
    values["x"] = x
    for node in model.graph.node:
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        values[node.output[0]] = OPERATORS[node.op_type](*(values[name] for name in node.input), **attributes)
    return values


def smooth(function):
    @mpmath.workdps(400)
    def at(z):
        z = max(min(z, 2000), -2000)  # beyond which no float lies between the value and its limit
        sign, mantissa, exponent, _ = function(mpmath.mpf(z.numerator) / z.denominator)._mpf_
        return (-1) ** sign * int(mantissa) * Fraction(2) ** exponent

    return np.vectorize(at, otypes=[object])


def slide(x, kernel, pads, strides, function):
    """Apply a function to the entries inside each window, and to the taps that they lie under."""
    counts = [(x.shape[2 + k] + pads[k] + pads[2 + k] - kernel[k]) // strides[k] + 1 for k in range(2)]
    results = []
    for position in product(*map(range, counts)):
        places = [position[k] * strides[k] - pads[k] + np.arange(kernel[k]) for k in range(2)]
        taps = [np.flatnonzero((places[k] >= 0) & (places[k] < x.shape[2 + k])) for k in range(2)]
        results.append(function(x[0][:, places[0][taps[0]]][:, :, places[1][taps[1]]], *taps))
    return np.array(results).T.reshape(1, -1, *counts)


def conv(x, weight, bias=0, *, pads, strides=(1, 1)):
    def window(entries, rows, columns):
        return (weight[:, :, rows][:, :, :, columns] * entries).sum(axis=(1, 2, 3)) + bias

    return slide(x, weight.shape[2:], pads, strides, window)


def pool(function):
    return lambda x, kernel_shape, pads, strides: slide(
        x, kernel_shape, pads, strides, lambda e, *_: function(e)
    )


def batch_norm(x, gain, offset, mean, variance, epsilon):
    deviation = exact(np.sqrt((variance + epsilon).astype(float)))
    return np.moveaxis((np.moveaxis(x, 1, -1) - mean) / deviation * gain + offset, -1, 1)


OPERATORS = {
    "Add": np.add,
    "AveragePool": pool(lambda entries: entries.sum(axis=(1, 2)) / Fraction(entries[0].size)),
    "BatchNormalization": batch_norm,
    "Clip": lambda x, lower, upper: np.minimum(np.maximum(x, lower), upper),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Conv": conv,
    "Div": np.divide,
    "Flatten": lambda x: x.reshape(1, -1),
    "Gemm": lambda x, weight, bias, alpha=1: Fraction(alpha) * (x @ weight) + bias,
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha: np.where(x < 0, Fraction(alpha) * x, x),
    "MatMul": np.matmul,
    "MaxPool": pool(lambda entries: entries.max(axis=(1, 2))),
    "Mul": np.multiply,
    "Relu": lambda x: np.maximum(x, Fraction(0)),
    "Sigmoid": smooth(mpmath.sigmoid),
    "Sub": np.subtract,
    "Tanh": smooth(mpmath.tanh),
}
