import numpy as np
import pytest

import outerbound as ob
from outerbound import demo, distortions

SIZES = {"brightness-contrast": 0.4, "colour": 0.5, "dct": 0.05, "gabor-bank": 0.3, "patch": 2}


@pytest.fixture(scope="module")
def digits():
    x, labels = demo.draw_digits(16, seed=1)
    return ob.load(demo.MODEL), (x / 255).astype(np.float32), labels


def least_margins(net, images, label):
    y = net(images)
    return np.delete(y[:, [label]] - y, label, 1).min(axis=0)


def brightness_grid(image, lower, upper, points=41):
    b, c = (g.reshape(-1, 1, 1, 1) for g in np.meshgrid(*np.linspace(lower, upper, points).T))
    return np.clip((1 + c) * image + b, 0, 1)


@pytest.mark.parametrize("kind", SIZES)
def test_no_certificate_is_broken_by_its_attack(digits, kind):
    net, x, labels = digits
    distortion = ob.Distortion(kind, x, SIZES[kind] * (1 if kind == "patch" else np.linspace(0.1, 2, len(x))))
    proof, result = (
        ob.certify(net, distortion, labels),
        ob.attack(net, distortion, labels, restarts=0, guided=False),
    )
    assert proof.certified.any()
    assert result.found.any()
    for image, label, margins in zip(result.inputs, labels, proof.margins, strict=True):
        assert (margins <= least_margins(net, image[None], label)).all()


def test_complete_agrees_with_a_grid_of_brightness_and_contrast(digits):
    net, x, labels = digits
    lower, upper = np.array([-0.1, -0.4]), np.array([0.22, 0.2])
    latents = ob.Box(np.tile(lower, (len(x), 1)), upper)
    proof = ob.certify(net, ob.Distortion("brightness-contrast", x, latents), labels, "complete")
    robust = [
        least_margins(net, brightness_grid(i, lower, upper), k).min() > 0
        for i, k in zip(x, labels, strict=True)
    ]
    assert 0 < sum(robust) < len(x)
    assert proof.certified.tolist() == robust
    assert "unknown" not in proof.status


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(("norm", "dual"), [(np.inf, 1), (2, 2), (1, np.inf)])
def test_any_basis_gives_a_linear_networks_exact_margin(norm, dual, last):
    rng = np.random.default_rng(0)
    weight, basis = rng.normal(size=(3, 4, 5)), rng.normal(size=(6, 3, 4, 5))
    x = rng.uniform(0.4, 0.6, (2, 3, 4, 5))
    exact = (x * weight).sum((1, 2, 3)) - 0.01 * np.linalg.norm((basis * weight).sum((1, 2, 3)), dual)
    if last:
        x, weight = np.moveaxis(x, 1, 3), np.moveaxis(weight, 0, 2)
    net = ob.Network.from_layers([(np.stack([weight.ravel(), np.zeros(60)]), None)])
    distortion = ob.Distortion(distortions.Affine(basis), x, ob.Ball(np.zeros((2, 6)), 0.01, norm))
    margins = ob.certify(net, distortion, [0, 0], "crown", dtype="float64").margins[:, 0]
    assert ((exact - 1e-9 < margins) & (margins <= exact)).all()


@pytest.mark.parametrize("method", ["crown", "complete"])
def test_a_patch_is_tried_at_every_position(method):
    # Image k is broken only by a patch on pixel k, and the last by none.
    x = np.vstack([np.eye(20), np.ones((1, 20))]).reshape(21, 4, 5)
    net = ob.Network.from_layers([(np.ones((1, 20)), [-0.5]), "relu", (np.array([[1.0], [0]]), [0, 0.001])])
    patch, labels = ob.Distortion("patch", x, 2), [0] * 21
    proof = ob.certify(net, patch, labels, method)
    assert proof.status.tolist() == ["broken" if method == "complete" else "unknown"] * 20 + ["certified"]
    assert proof.margins[-1, 0] == pytest.approx(15.499, abs=1e-3)
    assert ob.attack(net, patch, labels).found.tolist() == [True] * 20 + [False]


@pytest.mark.parametrize("kind", ["colour", "patch"])
def test_a_wrong_image_is_misclassified(digits, kind):
    net, x, labels = digits
    assert ob.certify(net, ob.Distortion(kind, x[:1], 1), (labels[:1] + 1) % 10).status[0] == "misclassified"
    assert ob.certify(net, ob.Distortion(kind, x[:0], 1), labels[:0]).margins.shape == (0, 9)


@pytest.mark.parametrize("kind", ["elastic", "jpeg", "fog", "snow", "gabor"])
def test_the_others_can_only_be_attacked(digits, kind):
    net, x, labels = digits
    with pytest.raises(ob.Error, match=f"{kind} can only be attacked; .* brightness-contrast"):
        ob.certify(net, ob.Distortion(kind, x, 0.1), labels)


def test_options_are_checked(digits):
    net, x, labels = digits
    with pytest.raises(ob.Error, match="deployed=True cannot"):
        ob.certify(net, ob.Distortion("colour", x, 0.1), labels, deployed=True)
    with pytest.raises(ob.Error, match="the model takes"):
        ob.certify(net, ob.Distortion("colour", x[..., :9], 0.1), labels)
