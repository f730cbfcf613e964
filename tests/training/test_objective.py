"""What one step of `train` minimises, against torch."""

import numpy as np
import pytest
import torch
from onnx import numpy_helper
from torch.nn import functional

import outerbound as ob
from outerbound.base.regions import native_regions
from outerbound.training import loss, objective
from outerbound.training.augmentation import augmented
from outerbound.training.parameters import Parameters
from torch_modules import SHAPE, bounds_of, cross_entropy, module_named, reference_of

RANDOM = np.random.default_rng(0)
X, LABELS = RANDOM.uniform(size=(37, *SHAPE)), RANDOM.integers(4, size=37)


def arrays(net):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in net.to_onnx().graph.initializer}


@pytest.fixture
def attacked(monkeypatch):
    """The points that the attacks found."""
    found, attack = [], loss.worst_points

    def recording(*arguments):
        found.append(attack(*arguments))
        return found[-1]

    for module in (loss, objective):
        monkeypatch.setattr(module, "worst_points", recording)
    return found


def warm_up_penalty(neurons, input_radius):
    """Equations 8 to 10 of Shi et al., with a tolerance of 0.5."""
    total = 0
    for lower, upper in neurons:
        centre, active, inactive = (lower + upper) / 2, lower > 0, upper < 0
        squares = (centre - centre.mean()) ** 2
        ratios = [input_radius / ((upper - lower) / 2).mean()]
        for ratio in (
            -centre[active].sum() / centre[inactive].sum(),
            squares[active].sum() / squares[inactive].sum(),
        ):
            ratios += [torch.minimum(ratio, 1 / ratio)] if active.any() and inactive.any() else []
        total = total + sum((1 - 2 * ratio).relu() for ratio in ratios)
    return total / len(neurons)


def mixed_loss(module, x, labels, worst, eps, method):
    """With a bound_share of 0.25 and a box_share of 0.4, clipped to [0, 1]."""
    reference, lower, upper = reference_of(module, x), (x - eps).clamp(min=0), (x + eps).clamp(max=1)
    if method in ("mtl-ibp", "sabr"):
        worst = torch.tensor(worst).reshape(x.shape)
        assert ((lower - 1e-9 <= worst) & (worst <= upper + 1e-9)).all()
        assert reference.plain_loss(worst.numpy(), labels) > reference.plain_loss(x.numpy(), labels)
    if method == "sabr":
        radius = 0.4 * (upper - lower) / 2
        centre = worst.clamp(lower + radius, upper - radius)
        lower, upper = centre - radius, centre + radius
    margins, neurons = bounds_of(reference, lower, upper, labels, method if "crown" in method else "ibp")
    value = cross_entropy(margins)
    if method == "mtl-ibp":
        value = 0.25 * value + 0.75 * reference.plain_loss(worst.numpy(), labels)
    return value, warm_up_penalty(neurons, (upper - lower).mean() / 2 / x.std(correction=0))


@pytest.mark.parametrize("method", ["mtl-ibp", "sabr"])
def test_robust_loss_with_an_attack(attacked, method):
    module = module_named("normalised").eval()
    net, ball = ob.Network.from_torch(module, X), ob.Ball(X[:6], 0.1, clip=(0, 1))
    value, gradients = ob.robust_loss(net, ball, LABELS[:6], method, bound_share=0.25, dtype="float64")
    expected = mixed_loss(module, torch.tensor(X[:6]), LABELS[:6], attacked[0], 0.1, method)[0]
    expected.backward()
    assert value == pytest.approx(expected.item(), rel=1e-8)
    for name, parameter in module.named_parameters():
        np.testing.assert_allclose(gradients[name], parameter.grad, atol=1e-7, err_msg=name)


@pytest.mark.parametrize("threads", [1, 3])
def test_one_step_finds_the_worst_corner_behind_flat_relus(instruction_set, attacked, threads):
    """Class 1 gains only where an input is near the end of its range, which differs from sample to sample."""
    signs, x = np.resize([1.0, -1.0], 20), np.random.default_rng(1).uniform(-0.02, 0.02, (70, 20))
    layers = [(np.diag(signs), np.full(20, -0.07)), "relu", (np.outer([0, 1], np.ones(20)), np.zeros(2))]
    x[::2, :10] -= signs[:10]  # These ReLUs are off in the whole box, so their inputs stay where they began.
    net, labels = ob.Network.from_layers(layers, (20,)), np.zeros(70, int)
    ob.robust_loss(net, ob.Ball(x, 0.1), labels, "mtl-ibp", attack_steps=1, threads=threads)
    at_corner = np.isclose(attacked[0], x + 0.1 * signs, rtol=0, atol=1e-7)
    np.testing.assert_array_equal(at_corner, np.abs(x) < 0.5)


@pytest.mark.parametrize("method", ["ibp", "crown-ibp", "mtl-ibp", "sabr"])
def test_a_step_with_batch_statistics_and_penalties(attacked, monkeypatch, method):
    module, steps = module_named("normalised"), []
    module[4].bias.data -= 1.2  # so that the inactive neurons outweigh the others
    measure, gradient = objective.Objective.measure, objective.Objective.gradient

    def measuring(self, batch, *arguments, **keywords):
        steps.append(batch)
        return measure(self, batch, *arguments, **keywords)

    def stopping(self):
        steps.append(self.parameters.named(gradient(self)))
        raise KeyboardInterrupt

    monkeypatch.setattr(objective.Objective, "measure", measuring)
    monkeypatch.setattr(objective.Objective, "gradient", stopping)
    options = {
        "clip": (0, 1),
        "ramp": 1,
        "batch_norm": True,
        "regularizer": 2,
        "l1": 0.01,
        "bound_share": 0.25,
    }
    with pytest.raises(KeyboardInterrupt):
        ob.train(ob.Network.from_torch(module, X), X, LABELS, method, 0.2, epochs=4, **options)
    batch, found = steps
    value, penalty = mixed_loss(
        module, torch.tensor(X[batch]), LABELS[batch], attacked and attacked[0], 0.05, method
    )
    assert penalty > 0.5
    sizes = sum(parameter.abs().sum() for parameter in module.parameters() if parameter.ndim > 1)
    (value + 2 * 0.75 * penalty + 0.01 * sizes).backward()
    for name, parameter in module.named_parameters():
        np.testing.assert_allclose(found[name], parameter.grad, atol=1e-3, rtol=1e-3, err_msg=name)


@pytest.mark.parametrize("name", ["normalised", "residual"])
def test_crown_ibp_in_blocks_matches_torch(name):
    module = module_named(name)
    parameters = Parameters(ob.Network.from_torch(module, X), 1, in_double=True, normalises=True)
    x, labels = X[:16], LABELS[:16]
    regions = native_regions(ob.Ball(x, 0.03))
    parameters.changed(loss.as_points(x.reshape(16, -1)), parameters.normalisations)
    rigorous = parameters.evaluate(labels, None, regions, "crown-ibp").margins
    found = parameters.evaluate(labels, None, regions, "crown-ibp", (0, 1), np.zeros(16)).margins
    assert (found != rigorous).all()  # only blocks leave out the rounding terms
    x = torch.tensor(x)
    margins = bounds_of(reference_of(module, x), x - 0.03, x + 0.03, labels, "crown-ibp")[0]
    np.testing.assert_allclose(found, margins.detach(), rtol=1e-7)
    cross_entropy(margins).backward()
    gradients = parameters.named(parameters.gradient())
    for key, parameter in module.named_parameters():
        np.testing.assert_allclose(gradients[key], parameter.grad, atol=1e-6, rtol=1e-6, err_msg=key)


def test_the_scaling_of_the_input_may_stay_a_layer():
    module, x, labels = module_named("normalised"), X[:9], LABELS[:9]
    net = ob.Network.from_torch(module, X).normalized(0.25, 0.5)
    parameters = Parameters(net, 1, in_double=True, normalises=True, input_apart=True)
    assert parameters.program.layers[0].activation == "identity"
    parameters.changed(loss.as_points(x.reshape(9, -1)), parameters.normalisations)
    parameters.evaluate(labels, None, native_regions(ob.Ball(x, 0.01)), "ibp", (0, 1))
    z = torch.tensor((x - 0.25) / 0.5)
    cross_entropy(bounds_of(reference_of(module, z), z - 0.02, z + 0.02, labels, "ibp")[0]).backward()
    gradients = parameters.named(parameters.gradient())
    for key, parameter in module.named_parameters():
        np.testing.assert_allclose(gradients[key], parameter.grad, atol=1e-6, rtol=1e-6, err_msg=key)


def test_the_model_keeps_the_statistics_of_the_training_samples():
    x, labels = np.tile(X, (9, 1, 1, 1)).astype(np.float32), np.tile(LABELS, 9)
    found = arrays(ob.train("cnn3", x, labels, "ibp", 0.01, epochs=1))
    weight, bias = (torch.tensor(found[f"layer0.{part}"]) for part in ("weight", "bias"))
    variance, mean = torch.var_mean(
        functional.conv2d(torch.tensor(x), weight, bias, 2, 2), (0, 2, 3), correction=0
    )
    np.testing.assert_allclose(found["layer0.mean"], mean, atol=1e-6)
    np.testing.assert_allclose(found["layer0.variance"], variance, rtol=1e-4)
    assert (found["layer0.gain"] != 1).all()


def test_the_average_is_that_of_the_last_steps():
    def weight(epochs, average=0):
        options = {"epochs": epochs, "schedule": "constant", "learning_rate": 0.1, "average": average}
        return arrays(ob.train("dense", X, LABELS, "standard", **options))["layer0.weight"]

    np.testing.assert_allclose(weight(6, 0.5), np.mean([weight(n) for n in (4, 5, 6)], axis=0), atol=1e-6)


def test_crops_and_flips_are_all_the_shifts_and_mirror_images():
    image = torch.tensor(X[0])
    padded = functional.pad(image, (1, 1, 1, 1))
    shifts = [padded[:, top : top + 4, left : left + 4] for top in range(3) for left in range(3)]
    for flip, expected in ((False, shifts), (True, shifts + [shift.flip(-1) for shift in shifts])):
        found = augmented(np.tile(X[0], (300, 1, 1, 1)), 1, flip, np.random.default_rng(0))
        assert {one.tobytes() for one in found} == {one.numpy().tobytes() for one in expected}
