from math import inf

import numpy as np
import pytest

import outerbound as ob
import reals
from outerbound.base.regions import native_regions
from outerbound.training.parameters import Parameters
from torch_bounds import Reference

METHODS = ["ibp", "crown-ibp", "wong-kolter", "crown"]


def networks():
    random = np.random.default_rng(0)

    def layer(*shape, **options):
        weight = random.normal(size=shape) * 1.3 / np.sqrt(np.prod(shape[1:]))
        bias = random.normal(size=shape[0]) * 0.3
        return (weight, bias, options) if options else (weight, bias)

    def dense(f):
        return [layer(20, 7), f, layer(18, 20), f, layer(9, 18), f, layer(4, 9)], (7,)

    def same(channels):
        return layer(channels, channels, 3, 3, padding=1)

    return {
        "relu": dense("relu"),
        "leaky": dense(("leaky_relu", 0.125)),
        "valley": dense(("leaky_relu", -0.5)),
        "clip": dense(("clip", -0.25, 3.0)),
        "sigmoid": dense("sigmoid"),
        "tanh": dense("tanh"),
        "saturated": ([layer(20, 7), ("clip", -0.25, 0.5), layer(4, 20)], (7,)),
        "linear": ([layer(5, 3), layer(4, 5)], (3,)),
        "wide": ([layer(75, 5), "relu", layer(70, 75), "relu", layer(70, 70)], (5,)),
        "conv": (
            [
                layer(5, 2, 4, 4, stride=2, padding=1),
                "relu",
                layer(18, 5, 2, 2),
                "relu",
                layer(8, 72),
                "relu",
                layer(4, 8),
            ],
            (2, 6, 6),
        ),
        "groups": (
            [
                layer(6, 2, 2, 2, groups=2, dilation=2),
                "relu",
                layer(6, 1, 2, 2, groups=6),
                "relu",
                layer(4, 24),
            ],
            (4, 5, 5),
        ),
        "residual": (
            [
                layer(3, 1, 2, 2),
                "relu",
                ("residual", [same(3), "relu", same(3)]),
                "relu",
                layer(6, 27),
                "relu",
                layer(4, 6),
            ],
            (1, 4, 4),
        ),
        "average": (
            [layer(3, 1, 2, 2), "relu", ("average_pool", 2), layer(6, 12), "relu", layer(4, 6)],
            (1, 5, 5),
        ),
        "maximum": (
            [layer(3, 1, 2, 2), "tanh", ("max_pool", (1, 2)), layer(6, 12), "relu", layer(4, 6)],
            (1, 3, 5),
        ),
    }


NETWORKS = networks()


def case(name, samples=3):
    layers, shape = NETWORKS[name]
    random = np.random.default_rng(1)
    x, labels = random.uniform(size=(samples, *shape)), random.integers(4, size=samples)
    return ob.Network.from_layers(layers, shape), Reference(layers, shape), x, labels


def assert_close(found, expected, tolerance):
    assert found.keys() == expected.keys()
    assert min(abs(gradient).max() for gradient in expected.values()) > 0
    for name, gradient in expected.items():
        np.testing.assert_allclose(found[name], gradient, atol=tolerance * abs(gradient).max(), err_msg=name)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", NETWORKS)
def test_gradients_match_autograd(name, method):
    net, reference, x, labels = case(name)
    expected = reference.robust_loss(x, labels, 0.15, inf, None, method)
    loss, gradients = ob.robust_loss(net, ob.Ball(x, 0.15), labels, method, dtype="float64")
    assert loss == pytest.approx(expected.item(), rel=1e-8)
    assert_close(gradients, reference.gradients(expected), 1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("norm", "clip"), [(1, None), (2, None), (3, None), (2, (0, 1)), (inf, (0, 1))])
def test_gradients_match_autograd_in_any_norm(norm, clip, method):
    net, reference, x, labels = case("conv")
    expected = reference.robust_loss(x, labels, 0.3, norm, clip, method)
    loss, gradients = ob.robust_loss(net, ob.Ball(x, 0.3, norm, clip), labels, method, dtype="float64")
    assert loss == pytest.approx(expected.item(), rel=1e-8)
    assert_close(gradients, reference.gradients(expected), 1e-6)


@pytest.mark.parametrize("method", ["ibp", "wong-kolter"])
@pytest.mark.parametrize("name", ["wide", "conv", "groups", "residual"])
def test_float32_on_every_instruction_set(instruction_set, name, method):
    net, reference, x, labels = case(name)
    expected = reference.gradients(reference.robust_loss(x, labels, 0.15, inf, None, method))
    assert_close(ob.robust_loss(net, ob.Ball(x, 0.15), labels, method)[1], expected, 2e-3)


@pytest.mark.parametrize("name", NETWORKS)
def test_mix_with_the_plain_loss(name):
    net, reference, x, labels = case(name, samples=19)
    parameters = Parameters(net, threads=2, in_double=True)
    regions = native_regions(ob.Ball(x, 0.1))
    found = parameters.evaluate(labels, regions, regions, "ibp", (0.75, 0.25))
    plain = reference.plain_loss(x, labels)
    assert found.plain.mean() == pytest.approx(plain.item())
    assert (found.correct == (net(x).argmax(1) == labels)).all()
    expected = reference.gradients(
        0.75 * plain + 0.25 * reference.robust_loss(x, labels, 0.1, inf, None, "ibp")
    )
    assert_close(parameters.named(parameters.gradient()), expected, 1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["wide", "residual", "maximum"])
def test_the_loss_is_that_of_certify(name, method):
    net, _, x, labels = case(name, samples=20)
    for region in (ob.Ball(x, 0.1, norm=2), ob.Box(x - 0.1, x + 0.05)):
        certificate = reals.certify(net, region, labels, method, dtype="float64")
        loss = ob.robust_loss(net, region, labels, method, dtype="float64")[0]
        # The loss of crown-ibp is the published one, which is not intersected with ibp.
        assert loss >= certificate.loss.mean() if method == "crown-ibp" else loss == certificate.loss.mean()


def test_threads_do_not_change_the_gradient():
    net, _, x, labels = case("conv", samples=70)
    one, three = (ob.robust_loss(net, ob.Ball(x, 0.1), labels, threads=threads) for threads in (1, 3))
    assert one[0] == three[0]
    assert all(np.array_equal(one[1][name], three[1][name]) for name in one[1])


def test_an_infinite_loss_has_no_gradient():
    net, _, x, labels = case("relu")
    loss, gradients = ob.robust_loss(net, ob.Ball(x, 1e38), labels)
    assert loss == inf
    assert all(np.isnan(gradient).all() for gradient in gradients.values())


def test_bad_arguments_are_named():
    net, _, x, labels = case("relu")
    with pytest.raises(ob.Error, match="choose from ibp, crown-ibp, wong-kolter, crown"):
        ob.robust_loss(net, ob.Ball(x, 0.1), labels, "alpha-crown")
    with pytest.raises(ob.Error, match="label 4 of sample 1"):
        ob.robust_loss(net, ob.Ball(x, 0.1), [0, 4, 1])
    with pytest.raises(ob.Error, match="at least one sample"):
        ob.robust_loss(net, ob.Ball(x[:0], 0.1), labels[:0])
